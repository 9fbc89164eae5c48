//! Regular expressions and replacements as Java reads them, for the rules that turn principals into users' names.

use regex::{Captures, Regex};

enum Piece {
    Text(char),
    Group(usize),
}

/// A pattern, and what replaces its matches.
pub struct Substitution {
    pattern: Regex,
    replacement: Vec<Piece>,
}

/// The `L` or `U` at the end of a rule.
#[derive(Clone, Copy)]
pub enum Case {
    Unchanged,
    Lower,
    Upper,
}

impl Case {
    /// Also returns the rest of the text.
    pub fn parse(text: &str) -> (Self, &str) {
        match text.split_at_checked(1) {
            Some(("L", rest)) => (Self::Lower, rest),
            Some(("U", rest)) => (Self::Upper, rest),
            _ => (Self::Unchanged, text),
        }
    }

    pub fn apply(self, name: String) -> String {
        match self {
            Self::Unchanged => name,
            Self::Lower => name.to_lowercase(),
            Self::Upper => name.to_uppercase(),
        }
    }
}

fn compile(pattern: &str) -> Result<Regex, String> {
    Regex::new(&with_ascii_classes(pattern)).map_err(|error| format!("a pattern cannot be used: {error}"))
}

/// An expression that matches only a whole text.
pub fn compile_whole(pattern: &str) -> Result<Regex, String> {
    compile(pattern).and_then(|_| compile(&format!("^(?:{pattern})$")))
}

impl Substitution {
    pub fn parse(pattern: &str, replacement: &str) -> Result<Self, String> {
        let pattern = compile(pattern)?;
        Ok(Self { replacement: parse_replacement(replacement, &pattern)?, pattern })
    }

    fn expand(&self, groups: &Captures<'_>) -> String {
        self.replacement.iter().fold(String::new(), |mut text, piece| {
            match *piece {
                Piece::Text(character) => text.push(character),
                Piece::Group(index) => text.extend(groups.get(index).map(|group| group.as_str())),
            }
            text
        })
    }

    pub fn replace_first(&self, text: &str) -> String {
        self.pattern.replace(text, |groups: &Captures<'_>| self.expand(groups)).into_owned()
    }

    pub fn replace_all(&self, text: &str) -> String {
        let mut replaced = self.pattern.replace_all(text, |groups: &Captures<'_>| self.expand(groups)).into_owned();
        // Unlike this crate, Java also finds an empty match at the end of one that reached the end.
        let reached_end =
            self.pattern.find_iter(text).last().is_some_and(|it| !it.is_empty() && it.end() == text.len());
        replaced.extend(self.pattern.captures_at(text, text.len()).filter(|_| reached_end).map(|it| self.expand(&it)));
        replaced
    }
}

/// In Java these character classes match only ASCII.
fn with_ascii_classes(pattern: &str) -> String {
    let (mut translated, mut characters) = (String::new(), pattern.chars());
    while let Some(character) = characters.next() {
        match (character, if character == '\\' { characters.next() } else { None }) {
            (_, Some('d')) => translated.push_str("[0-9]"),
            (_, Some('D')) => translated.push_str("[^0-9]"),
            (_, Some('w')) => translated.push_str("[[:word:]]"),
            (_, Some('W')) => translated.push_str("[[:^word:]]"),
            (_, Some('s')) => translated.push_str("[[:space:]]"),
            (_, Some('S')) => translated.push_str("[[:^space:]]"),
            (_, Some('b')) => translated.push_str(r"(?-u:\b)"),
            (_, Some(plain @ ('<' | '>'))) => translated.push(plain),
            (_, escaped) => translated.extend([character].into_iter().chain(escaped)),
        }
    }
    translated
}

/// Parses Java's replacement syntax: `$1`, `${name}`, and backslash escapes. Kafka leaves a number that names no group
/// as literal text.
fn parse_replacement(mut text: &str, pattern: &Regex) -> Result<Vec<Piece>, String> {
    let mut pieces = Vec::new();
    while let Some(first) = text.chars().next() {
        let rest = &text[first.len_utf8()..];
        let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
        let group = |len: usize| Some((rest[..len].parse().ok().filter(|&it| it < pattern.captures_len())?, len));
        let (piece, taken) = match (first, rest.chars().next()) {
            ('\\', Some(escaped)) => (Piece::Text(escaped), escaped.len_utf8()),
            ('$', Some('{')) => {
                let name = rest[1..].split_once('}').map_or("", |(name, _)| name);
                let index = pattern.capture_names().position(|known| known == Some(name));
                (Piece::Group(index.ok_or_else(|| format!("{text} names no group"))?), name.len() + 2)
            }
            ('$', _) => {
                (1..=digits).rev().find_map(group).map_or((Piece::Text('$'), 0), |(it, len)| (Piece::Group(it), len))
            }
            _ => (Piece::Text(first), 0),
        };
        pieces.push(piece);
        text = &rest[taken..];
    }
    Ok(pieces)
}
