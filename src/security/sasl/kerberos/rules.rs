//! `sasl.kerberos.principal.to.local.rules`, which turn a Kerberos principal into a user's name.

use regex::Regex;

use crate::security::java_regex::{Case, Substitution, compile_whole};

/// The first matching rule wins.
pub struct Rules {
    rules: Vec<Rule>,
    default_realm: Option<String>,
}

enum Rule {
    /// The first component of a principal of the default realm.
    Default,
    Mapping(Box<Mapping>),
}

/// As in `RULE:[2:$1@$0](.*@EXAMPLE.COM)s/@.*//L`.
struct Mapping {
    components: usize,
    /// Texts, each followed by a part of the principal. 0 is the realm.
    format: Vec<(String, Option<usize>)>,
    filter: Option<Regex>,
    /// With whether every match is replaced.
    substitution: Option<(Substitution, bool)>,
    case: Case,
}

impl Rules {
    pub fn parse(rules: &[String], default_realm: Option<String>) -> Result<Self, String> {
        let parse = |text: &String| match text.as_str() {
            "DEFAULT" => Ok(Rule::Default),
            _ => {
                Mapping::parse(text).map(|it| Rule::Mapping(it.into())).map_err(|problem| format!("{text}: {problem}"))
            }
        };
        Ok(Self { rules: rules.iter().map(parse).collect::<Result<_, _>>()?, default_realm })
    }

    /// As in Kafka, a principal has one or two components, and a name has neither `/` nor `@`.
    pub fn apply(&self, principal: &str) -> Option<String> {
        let (name, realm) = principal.split_once('@')?;
        let parts = Vec::from_iter([realm].into_iter().chain(name.split('/')));
        // The library escapes a separator within a component, which must not pass for two components.
        if parts.len() > 3 || realm.contains('@') || principal.contains('\\') {
            return None;
        }
        let name = self.rules.iter().find_map(|rule| match rule {
            Rule::Default => (self.default_realm.as_deref() == Some(realm)).then(|| parts[1].to_owned()),
            Rule::Mapping(mapping) => mapping.apply(&parts),
        });
        name.filter(|name| !name.is_empty() && !name.contains(['/', '@']))
    }
}

impl Mapping {
    fn parse(text: &str) -> Result<Self, String> {
        let malformed = || "expected DEFAULT, or a rule as in RULE:[1:$1@$0](.*@EXAMPLE.COM)s/@.*//".to_owned();
        let (head, mut rest) = text.strip_prefix("RULE:[").and_then(|it| it.split_once(']')).ok_or_else(malformed)?;
        let (components, format) = head.split_once(':').ok_or_else(malformed)?;
        let components = components.parse().map_err(|_| malformed())?;
        let (mut filter, mut substitution) = (None, None);
        if let Some((pattern, after)) = rest.strip_prefix('(').and_then(|it| it.split_once(')')) {
            (filter, rest) = (Some(compile_whole(pattern)?), after);
        }
        if let Some(parts) = rest.strip_prefix("s/") {
            let [pattern, replacement, after] = parts.splitn(3, '/').collect::<Vec<_>>()[..] else {
                return Err(malformed());
            };
            substitution = Some((Substitution::parse(pattern, replacement)?, after.starts_with('g')));
            rest = after.strip_prefix('g').unwrap_or(after);
        }
        match Case::parse(rest.strip_prefix('/').unwrap_or(rest)) {
            (case, "") => {
                Ok(Self { components, format: parse_format(format, components)?, filter, substitution, case })
            }
            _ => Err(malformed()),
        }
    }

    fn apply(&self, parts: &[&str]) -> Option<String> {
        (parts.len() - 1 == self.components).then_some(())?;
        let name = String::from_iter(
            self.format.iter().flat_map(|(text, part)| [text.as_str(), part.map_or("", |it| parts[it])]),
        );
        self.filter.as_ref().is_none_or(|filter| filter.is_match(&name)).then(|| {
            self.case.apply(match &self.substitution {
                Some((substitution, true)) => substitution.replace_all(&name),
                Some((substitution, false)) => substitution.replace_first(&name),
                None => name,
            })
        })
    }
}

fn parse_format(mut text: &str, components: usize) -> Result<Vec<(String, Option<usize>)>, String> {
    let mut pieces = Vec::new();
    while let Some((before, after)) = text.split_once('$') {
        let (digits, rest) = after.split_at(after.bytes().take_while(u8::is_ascii_digit).count());
        let part = digits.parse().ok().filter(|&part| part <= components);
        pieces.push((before.into(), Some(part.ok_or(format!("expected $0 to ${components}"))?)));
        text = rest;
    }
    pieces.push((text.into(), None));
    Ok(pieces)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(texts: &[&str]) -> Result<Rules, String> {
        Rules::parse(&Vec::from_iter(texts.iter().map(ToString::to_string)), Some("HOME".into()))
    }

    #[test]
    fn the_first_rule_that_matches_names_the_user() {
        let rules = rules(&[
            "RULE:[1:$1@$0](.*@PARTNER)s/@.*/-partner/L",
            "RULE:[2:$2;$1](admin;.*)s/[;a]/_/g/U",
            "RULE:[2:$1@$0](.*@LEAKY)",
            "DEFAULT",
        ])
        .unwrap();
        for (principal, name) in [
            ("Ann@PARTNER", Some("ann-partner")),
            ("ann/admin@ANY", Some("_DMIN__NN")),
            ("kafka/host@HOME", Some("kafka")),
            ("ann@HOME", Some("ann")),
            ("ann@OTHER", None),
            ("ann@home", None),
            ("ann/host@LEAKY", None),
            ("a/b/c@HOME", None),
            ("root\\@x@HOME", None),
            ("root\\/x@HOME", None),
            ("/host@HOME", None),
        ] {
            assert_eq!(rules.apply(principal).as_deref(), name, "{principal}");
        }
    }

    #[test]
    fn a_malformed_rule_is_named() {
        for text in [
            "default",
            "RULE:[1:$2]",
            "RULE:[x:$1]",
            "RULE:[1:$1](a",
            "RULE:[1:$1]s/a/b",
            "RULE:[1:$1](*)",
            "RULE:[1:$1]X",
        ] {
            assert!(rules(&[text]).is_err_and(|problem| problem.starts_with(text)), "{text}");
        }
    }
}
