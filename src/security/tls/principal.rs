//! `ssl.principal.mapping.rules`, which turn a certificate's subject into a user's name (KIP-371).

use regex::{Captures, Regex};

/// The first matching rule wins.
pub struct Rules(Vec<Rule>);

enum Rule {
    Default,
    Replace { whole: Regex, anywhere: Regex, replacement: Vec<Piece>, case: Option<Case> },
}

enum Piece {
    Text(char),
    Group(usize),
}

enum Case {
    Lower,
    Upper,
}

impl Rules {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (mut rules, mut rest) = (Vec::new(), text.trim());
        while !rest.is_empty() {
            let (rule, after) = Rule::parse(rest)?;
            rules.push(rule);
            rest = match after.trim_start() {
                "" => "",
                more => more.strip_prefix(',').ok_or_else(|| format!("expected a comma before {more}"))?.trim_start(),
            };
        }
        Ok(Self(rules))
    }

    pub fn apply(&self, subject: &str) -> Option<String> {
        self.0.iter().find_map(|rule| rule.apply(subject))
    }
}

impl Rule {
    fn parse(text: &str) -> Result<(Self, &str), String> {
        if let Some(rest) = text.strip_prefix("DEFAULT") {
            return Ok((Self::Default, rest));
        }
        let malformed = || format!("expected DEFAULT or RULE:pattern/replacement/ with L, U or neither, not {text}");
        let (pattern, rest) = text.strip_prefix("RULE:").and_then(until_slash).ok_or_else(malformed)?;
        let (replacement, rest) = until_slash(rest).ok_or_else(malformed)?;
        let (case, rest) = match rest.split_at_checked(1) {
            Some(("L", rest)) => (Some(Case::Lower), rest),
            Some(("U", rest)) => (Some(Case::Upper), rest),
            _ => (None, rest),
        };
        let compile = |pattern: &str| Regex::new(pattern).map_err(|error| format!("a pattern cannot be used: {error}"));
        let pattern = with_ascii_classes(pattern);
        let (anywhere, whole) = (compile(&pattern)?, compile(&format!("^(?:{pattern})$"))?);
        let replacement = parse_replacement(replacement, &anywhere)?;
        Ok((Self::Replace { whole, anywhere, replacement, case }, rest))
    }

    /// Kafka checks that the pattern matches the whole subject, and then replaces every match that a search finds.
    fn apply(&self, subject: &str) -> Option<String> {
        let Self::Replace { whole, anywhere, replacement, case } = self else { return Some(subject.into()) };
        if !whole.is_match(subject) {
            return None;
        }
        let expand = |groups: &Captures<'_>| {
            replacement.iter().fold(String::new(), |mut text, piece| {
                match *piece {
                    Piece::Text(character) => text.push(character),
                    Piece::Group(index) => text.extend(groups.get(index).map(|group| group.as_str())),
                }
                text
            })
        };
        let mut name = anywhere.replace_all(subject, expand).into_owned();
        // Unlike this crate, Java also finds an empty match at the end of one that reached the end.
        let reached_end =
            anywhere.find_iter(subject).last().is_some_and(|it| !it.is_empty() && it.end() == subject.len());
        name.extend(anywhere.captures_at(subject, subject.len()).filter(|_| reached_end).as_ref().map(expand));
        Some(match case {
            Some(Case::Lower) => name.to_lowercase(),
            Some(Case::Upper) => name.to_uppercase(),
            None => name,
        })
    }
}

/// Splits at the first slash that no backslash escapes.
fn until_slash(text: &str) -> Option<(&str, &str)> {
    let mut characters = text.char_indices();
    loop {
        match characters.next()? {
            (at, '/') => return Some((&text[..at], &text[at + 1..])),
            (_, '\\') => _ = characters.next(),
            _ => {}
        }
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
