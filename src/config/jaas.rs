//! Parses `sasl.jaas.config`: a login module, a flag, options, and a semicolon. No error quotes any of it.

use std::collections::BTreeMap;

use super::secret::Secret;

const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

pub struct JaasEntry {
    pub module: String,
    pub options: BTreeMap<String, Secret>,
}

enum Token {
    Text(String),
    Equals,
    End,
}

impl JaasEntry {
    pub fn parse(text: &str) -> Result<Self, String> {
        match &tokens(text)?[..] {
            [Token::Text(module), Token::Text(flag), options @ .., Token::End] if is_flag(flag) => {
                let option = |tokens: &[Token]| match tokens {
                    [Token::Text(name), Token::Equals, Token::Text(value)] => Ok((name.clone(), Secret::new(value))),
                    _ => Err("expected options as name=\"value\", of a single login module"),
                };
                Ok(Self { module: module.clone(), options: options.chunks(3).map(option).collect::<Result<_, _>>()? })
            }
            _ => Err("expected a login module's class, the word required, options, and a semicolon".into()),
        }
    }
}

fn is_flag(word: &str) -> bool {
    FLAGS.iter().any(|flag| flag.eq_ignore_ascii_case(word))
}

fn tokens(mut text: &str) -> Result<Vec<Token>, &'static str> {
    let mut tokens = Vec::new();
    loop {
        text = text.trim_start();
        let (token, rest) = match text.chars().next() {
            None => return Ok(tokens),
            Some('=') => (Some(Token::Equals), &text[1..]),
            Some(';') => (Some(Token::End), &text[1..]),
            Some(quote @ ('"' | '\'')) => quoted(&text[1..], quote).map(|(it, rest)| (Some(Token::Text(it)), rest))?,
            _ if text.starts_with("//") => (None, text.split_once('\n').map_or("", |(_, rest)| rest)),
            _ if text.starts_with("/*") => (None, text.split_once("*/").ok_or("a comment is not closed")?.1),
            _ => {
                let end = text.find(|c: char| c.is_whitespace() || "=;\"'".contains(c)).unwrap_or(text.len());
                (Some(Token::Text(text[..end].into())), &text[end..])
            }
        };
        tokens.extend(token);
        text = rest;
    }
}

/// Returns the text before the closing quote, and the text after it.
fn quoted(text: &str, quote: char) -> Result<(String, &str), &'static str> {
    const UNCLOSED: &str = "a quote is not closed";
    let (mut value, mut chars) = (String::new(), text.chars());
    loop {
        value.push(match chars.next().ok_or(UNCLOSED)? {
            '\\' => match chars.next().ok_or(UNCLOSED)? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                other => other,
            },
            other if other == quote => return Ok((value, chars.as_str())),
            other => other,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_may_be_bare_or_quoted() {
        let entry = JaasEntry::parse(r#"a.B REQUIRED x=1 /* y=2 */ user_b = "p;=\"\\ #" z='//' ; // end"#).unwrap();
        let options: Vec<_> = entry.options.iter().map(|(name, value)| (name.as_str(), value.expose())).collect();
        assert_eq!((&*entry.module, options), ("a.B", vec![("user_b", r#"p;="\ #"#), ("x", "1"), ("z", "//")]));
    }

    #[test]
    fn a_malformed_entry_is_refused_without_being_shown() {
        for text in ["", "M required p=sesame", "M p=sesame;", "M required sesame;", "M required p=\"sesame;"] {
            assert!(JaasEntry::parse(text).is_err_and(|problem| !problem.contains("sesame")), "{text}");
        }
        assert!(JaasEntry::parse("M required; N required;").is_err());
    }
}
