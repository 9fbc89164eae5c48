//! `ssl.principal.mapping.rules`, which turn a certificate's subject into a user's name (KIP-371).

use regex::Regex;

use crate::security::java_regex::{Case, Substitution, compile_whole};

/// The first matching rule wins.
pub struct Rules(Vec<Rule>);

enum Rule {
    Default,
    Replace { whole: Regex, substitution: Substitution, case: Case },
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
        let (case, rest) = Case::parse(rest);
        let (whole, substitution) = (compile_whole(pattern)?, Substitution::parse(pattern, replacement)?);
        Ok((Self::Replace { whole, substitution, case }, rest))
    }

    /// Kafka checks that the pattern matches the whole subject, and then replaces every match that a search finds.
    fn apply(&self, subject: &str) -> Option<String> {
        let Self::Replace { whole, substitution, case } = self else { return Some(subject.into()) };
        whole.is_match(subject).then(|| case.apply(substitution.replace_all(subject)))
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
