//! Matches resource names against the values in a policy.

use std::borrow::Cow;

use super::super::download::Options;
use super::truth::Truth;

/// How the values of one resource type are interpreted.
#[derive(Clone)]
pub struct Syntax {
    has_wildcards: bool,
    ignores_case: bool,
    tokens: Option<Tokens>,
}

#[derive(Clone)]
struct Tokens {
    /// `{USER}`, unless the definition has other delimiters.
    user: String,
    escape: char,
}

impl Syntax {
    /// The syntax of tags.
    pub const EXACT: Self = Self { has_wildcards: false, ignores_case: false, tokens: None };

    pub fn new(options: &Options) -> Self {
        let flag = |key| options.flag(key).unwrap_or(true);
        let mark = |key, default| options.text(key).and_then(|text| text.chars().next()).unwrap_or(default);
        let (start, end) = (mark("tokenDelimiterStart", '{'), mark("tokenDelimiterEnd", '}'));
        let prefix = options.text("tokenDelimiterPrefix").unwrap_or_default();
        let tokens = Tokens { user: format!("{start}{prefix}USER{end}"), escape: mark("tokenDelimiterEscape", '\\') };
        Self {
            has_wildcards: flag("wildCard"),
            ignores_case: flag("ignoreCase"),
            tokens: flag("replaceTokens").then_some(tokens),
        }
    }

    pub fn name<'a>(&self, name: &'a str, user: &'a str) -> FoldedName<'a> {
        FoldedName { text: self.fold(name), user: self.fold(user) }
    }

    fn fold<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if !self.ignores_case || text.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
            return text.into();
        }
        text.chars().map(|letter| self.fold_letter(letter)).collect()
    }

    /// One letter stays one letter, so that `?` counts the same in any case.
    fn fold_letter(&self, letter: char) -> char {
        if !self.ignores_case {
            return letter;
        }
        let mut upper = letter.to_uppercase();
        let upper = if upper.len() == 1 { upper.next().unwrap_or(letter) } else { letter };
        upper.to_lowercase().next().unwrap_or(upper)
    }

    fn pattern(&self, mut value: &str) -> Pattern {
        let mut pieces = Vec::new();
        loop {
            if let Some(rest) = self.tokens.as_ref().and_then(|tokens| value.strip_prefix(&tokens.user)) {
                pieces.push(Piece::User);
                value = rest;
                continue;
            }
            let mut letters = value.chars();
            let Some(mut letter) = letters.next() else { return Pattern(pieces) };
            if self.tokens.as_ref().is_some_and(|tokens| tokens.escape == letter) {
                letter = letters.next().unwrap_or(letter);
            }
            value = letters.as_str();
            match (letter, pieces.last_mut()) {
                ('*', Some(Piece::Any)) => {}
                ('*', _) if self.has_wildcards => pieces.push(Piece::Any),
                ('?', _) if self.has_wildcards => pieces.push(Piece::One),
                (_, Some(Piece::Text(text))) => text.push(self.fold_letter(letter)),
                _ => pieces.push(Piece::Text(self.fold_letter(letter).into())),
            }
        }
    }
}

/// The requested resource name and the user's name, case-folded like the patterns.
pub struct FoldedName<'a> {
    pub text: Cow<'a, str>,
    user: Cow<'a, str>,
}

#[derive(PartialEq)]
enum Piece {
    Text(String),
    /// The user's name, literally: a `*` in it is not a wildcard.
    User,
    One,
    Any,
}

struct Pattern(Vec<Piece>);

impl Pattern {
    /// Backtracks only to the last `*`, which bounds the time by the product of the two lengths.
    fn matches(&self, name: &FoldedName<'_>) -> bool {
        let (mut pieces, mut rest) = (&self.0[..], &*name.text);
        let mut retry = None;
        loop {
            let after = match pieces {
                [] if rest.is_empty() => return true,
                [] => None,
                [Piece::Any] => return true,
                [Piece::Any, Piece::Text(text)] => return rest.ends_with(text.as_str()),
                [Piece::Any, following @ ..] => {
                    if let [Piece::Text(text), ..] = following {
                        let Some(start) = rest.find(text.as_str()) else { return false };
                        rest = &rest[start..];
                    }
                    retry = Some((pieces, rest));
                    Some(rest)
                }
                [Piece::Text(text), ..] => rest.strip_prefix(text),
                [Piece::User, ..] => rest.strip_prefix(&*name.user),
                [Piece::One, ..] => without_first(rest),
            };
            if let Some(after) = after {
                (pieces, rest) = (&pieces[1..], after);
                continue;
            }
            retry = retry.and_then(|(pieces, from)| Some((pieces, without_first(from)?)));
            let Some(again) = retry else { return false };
            (pieces, rest) = again;
        }
    }
}

fn without_first(text: &str) -> Option<&str> {
    let mut letters = text.chars();
    letters.next().map(|_| letters.as_str())
}

/// What a name must equal or start with for a matcher to possibly match it.
pub enum IndexKey<'a> {
    Whole(&'a str),
    Prefix(&'a str),
}

pub struct Matcher {
    patterns: Vec<Pattern>,
    is_excludes: bool,
    /// A value is a script, or there are no values.
    is_ambiguous: bool,
}

impl Matcher {
    pub fn new(values: &[String], is_excludes: bool, syntax: &Syntax) -> Self {
        let is_script = |value: &&String| value.contains("${{");
        let patterns: Vec<_> = values.iter().filter(|it| !is_script(it)).map(|value| syntax.pattern(value)).collect();
        Self { is_ambiguous: patterns.len() < values.len().max(1), patterns, is_excludes }
    }

    pub fn is_ambiguous(&self) -> bool {
        self.is_ambiguous
    }

    pub fn matches(&self, name: &FoldedName<'_>) -> Truth {
        // Ranger treats these two names as "every resource", which only `*` covers, even in a list of excludes.
        if matches!(&*name.text, "" | "*") {
            return (!self.is_excludes && self.patterns.iter().any(|pattern| pattern.0 == [Piece::Any])).into();
        }
        let otherwise = if self.is_ambiguous { Truth::Unknown } else { Truth::No };
        let is_listed = Truth::from(self.patterns.iter().any(|pattern| pattern.matches(name))).max(otherwise);
        if self.is_excludes { !is_listed } else { is_listed }
    }

    pub fn keys(&self) -> Vec<IndexKey<'_>> {
        if self.is_excludes || self.is_ambiguous {
            return vec![IndexKey::Prefix("")];
        }
        let keys = self.patterns.iter().map(|pattern| match &pattern.0[..] {
            [Piece::Text(text)] => IndexKey::Whole(text),
            [Piece::Text(text), ..] => IndexKey::Prefix(text),
            _ => IndexKey::Prefix(""),
        });
        keys.collect()
    }
}
