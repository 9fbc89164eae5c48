//! Parses `sasl.jaas.config` and JAAS files. An entry is a login module, a flag, options, and a semicolon. No error
//! quotes any of an entry.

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
    Open,
    Close,
}

impl JaasEntry {
    pub fn parse(text: &str) -> Result<Self, String> {
        Self::of(&tokens(text)?)
    }

    fn of(tokens: &[Token]) -> Result<Self, String> {
        match tokens {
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

/// Returns each section's entries, by its name.
pub fn parse_file(text: &str) -> Result<BTreeMap<String, Vec<JaasEntry>>, String> {
    const MALFORMED: &str = "expected sections such as KafkaServer { ... }; and comments only after // or in /* */";
    let (tokens, mut sections) = (tokens(text)?, BTreeMap::new());
    let mut rest = &tokens[..];
    while !rest.is_empty() {
        let end = rest.iter().position(|token| matches!(token, Token::Close)).ok_or(MALFORMED)?;
        let ([Token::Text(name), Token::Open, body @ ..], [_, Token::End, after @ ..]) = rest.split_at(end) else {
            return Err(MALFORMED.into());
        };
        let entries = body.split_inclusive(|token| matches!(token, Token::End)).map(JaasEntry::of);
        let entries =
            entries.collect::<Result<_, _>>().map_err(|problem| format!("in the section {name}, {problem}"))?;
        if sections.insert(name.clone(), entries).is_some() {
            return Err(format!("two sections are named {name}"));
        }
        rest = after;
    }
    Ok(sections)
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
            Some('{') => (Some(Token::Open), &text[1..]),
            Some('}') => (Some(Token::Close), &text[1..]),
            Some(quote @ ('"' | '\'')) => quoted(&text[1..], quote).map(|(it, rest)| (Some(Token::Text(it)), rest))?,
            _ if text.starts_with("//") => (None, text.split_once(['\n', '\r']).map_or("", |(_, rest)| rest)),
            _ if text.starts_with("/*") => (None, text.split_once("*/").ok_or("a comment is not closed")?.1),
            _ => {
                let end = text.find(|c: char| c.is_whitespace() || "=;{}\"'".contains(c)).unwrap_or(text.len());
                (Some(Token::Text(text[..end].into())), &text[end..])
            }
        };
        tokens.extend(token);
        text = rest;
    }
}

/// Returns the text before the closing quote, and the text after it. The escapes are those of Java's `StreamTokenizer`.
fn quoted(text: &str, quote: char) -> Result<(String, &str), &'static str> {
    const UNCLOSED: &str = "a quote is not closed";
    let (mut value, mut chars) = (String::new(), text.chars());
    loop {
        value.push(match chars.next().ok_or(UNCLOSED)? {
            '\\' => match chars.next().ok_or(UNCLOSED)? {
                'a' => '\x07',
                'b' => '\x08',
                'f' => '\x0c',
                'v' => '\x0b',
                first @ '0'..='7' => octal(first, &mut chars),
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                other => other,
            },
            '\n' | '\r' => return Err(UNCLOSED),
            other if other == quote => return Ok((value, chars.as_str())),
            other => other,
        });
    }
}

/// Up to three digits, and at most 0o377.
fn octal(first: char, rest: &mut std::str::Chars<'_>) -> char {
    let mut code = first as u8 - b'0';
    for _ in 0..if first <= '3' { 2 } else { 1 } {
        let Some(digit) = rest.clone().next().and_then(|it| it.to_digit(8)) else { break };
        rest.next();
        code = code << 3 | digit as u8;
    }
    code.into()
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
    fn escapes_mean_what_they_mean_in_java() {
        let entry = JaasEntry::parse(r#"M required p="\a\b\f\v\t|\101\0619\477\351|\8\u0041\'";"#).unwrap();
        assert_eq!(entry.options["p"].expose(), "\x07\x08\x0c\x0b\t|A19'7é|8u0041'");
    }

    #[test]
    fn a_malformed_entry_is_refused_without_being_shown() {
        for text in ["", "M required p=sesame", "M p=sesame;", "M required sesame;", "M required p=\"sesame;"] {
            assert!(JaasEntry::parse(text).is_err_and(|problem| !problem.contains("sesame")), "{text}");
        }
        assert!(JaasEntry::parse("M required; N required;").is_err());
    }
}
