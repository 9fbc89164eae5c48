//! Parses Java properties files.

use std::io;
use std::path::Path;

use super::report::{ConfigError, Origin};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Property {
    pub key: String,
    pub value: String,
    pub origin: Origin,
}

/// Reads a file's properties in order. Unlike Java, it ignores trailing spaces, even after a continuation backslash,
/// because they are invisible.
pub fn parse(bytes: &[u8]) -> Result<Vec<Property>, ConfigError> {
    let text = encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n");
    let mut lines = text.split(['\n', '\r']).map(str::trim).zip(1..);
    let mut properties = Vec::new();
    while let Some((first, number)) = lines.next() {
        if first.is_empty() || first.starts_with(['#', '!']) {
            continue;
        }
        let mut line = first.to_owned();
        while is_continued(&line) {
            line.pop();
            line.push_str(lines.next().map_or("", |(next, _)| next));
        }
        let origin = Origin::Line(number);
        let (key, value) = split(&line);
        let decode = |part| unescape(part).map_err(|problem| ConfigError::Syntax { origin, key: key.into(), problem });
        properties.push(Property { key: decode(key)?, value: decode(value)?.trim().to_owned(), origin });
    }
    Ok(properties)
}

/// Reads the argument of `--override`, in which nothing is escaped.
pub fn parse_override(argument: &str) -> Result<Property, ConfigError> {
    let origin = Origin::Override;
    match argument.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => {
            Ok(Property { key: key.trim().into(), value: value.trim().into(), origin })
        }
        _ => Err(ConfigError::Syntax { origin, key: argument.into(), problem: "write it as key=value" }),
    }
}

/// The image writes a variable into a properties file, so its value has that file's escapes and continued lines.
pub fn parse_variable(key: String, value: &str) -> Result<Property, ConfigError> {
    let (origin, mut joined) = (Origin::Environment, String::new());
    for line in value.lines().map(str::trim) {
        joined.extend(if is_continued(line) { [&line[..line.len() - 1], ""] } else { [line, "\n"] });
    }
    match unescape(&joined) {
        Ok(value) => Ok(Property { key, value: value.trim().into(), origin }),
        Err(problem) => Err(ConfigError::Syntax { origin, key, problem }),
    }
}

/// Reads a text file in UTF-8, or in UTF-16 with a byte order mark.
pub fn read_text(path: &Path) -> io::Result<String> {
    match encoding_rs::UTF_8.decode(&std::fs::read(path)?) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(io::Error::other("it is not UTF-8; save it as UTF-8")),
    }
}

fn is_continued(line: &str) -> bool {
    line.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1
}

/// The key ends at the first `=`, `:` or space that is not escaped.
fn split(line: &str) -> (&str, &str) {
    let mut escaped = false;
    let end = line.find(|c: char| {
        let ends_key = !escaped && (matches!(c, '=' | ':') || c.is_whitespace());
        escaped = !escaped && c == '\\';
        ends_key
    });
    let (key, rest) = line.split_at(end.unwrap_or(line.len()));
    let rest = rest.trim_start();
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest))
}

fn unescape(text: &str) -> Result<String, &'static str> {
    const BAD_ESCAPE: &str = "\\u takes the four hexadecimal digits of a character; write \\\\ for a backslash";
    if text.contains([char::REPLACEMENT_CHARACTER, '\0']) {
        return Err("this line is not UTF-8; save the file as UTF-8");
    }
    // Java escapes UTF-16 units, so one character may take two escapes.
    let mut units = Vec::new();
    let mut rest = text.chars();
    while let Some(c) = rest.next() {
        let meant = match c {
            '\\' => match rest.next() {
                Some('u') => {
                    let digit = |unit: u32, _| Some(unit << 4 | rest.next()?.to_digit(16)?);
                    units.push((0..4).try_fold(0, digit).ok_or(BAD_ESCAPE)? as u16);
                    continue;
                }
                Some('t') => '\t',
                Some('n') => '\n',
                Some('r') => '\r',
                Some('f') => '\x0c',
                Some(other) => other,
                None => break,
            },
            plain => plain,
        };
        units.extend_from_slice(meant.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).map_err(|_| BAD_ESCAPE)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(bytes: impl AsRef<[u8]>) -> Vec<(String, String)> {
        parse(bytes.as_ref()).unwrap().into_iter().map(|property| (property.key, property.value)).collect()
    }

    #[test]
    fn a_file_as_people_save_it_reads_as_a_clean_one() {
        let clean = "# Zürich\nnode.id=1\nlog.dirs=/a,/b\n";
        let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(pairs(clean), [("node.id".into(), "1".into()), ("log.dirs".into(), "/a,/b".into())]);
        assert_eq!(pairs(utf16), pairs(clean));
        assert_eq!(pairs(b"# Z\xfcrich\nnode.id=1\nlog.dirs=/a,/b"), pairs(clean));
        for saved in [
            "node.id=1\r\nlog.dirs=/a,/b\r\n",
            "node.id=1\rlog.dirs=/a,/b\r",
            "\u{feff}node.id=1\nlog.dirs=/a,/b",
            "node.id: 1\nlog.dirs : /a,/b",
            "node.id 1\nlog.dirs\t/a,/b",
            "  node.id = 1  \n\n \n\tlog.dirs=/a,/b\u{a0}\n",
            "node.id=1\r\nlog.dirs=/a,\\\r\n    /b",
            "node.id=1\nlog.dirs=\\  \n  /a,\\\n  /b\\",
            "! a comment is never continued \\\nnode.id=\\u0031\nlog\\.dirs=/a,/b",
        ] {
            assert_eq!(pairs(saved), pairs(clean), "{saved:?}");
        }
    }

    #[test]
    fn escapes_mean_what_they_mean_in_java() {
        assert_eq!(pairs(r"a\=b\ c=x\:y\\"), [("a=b c".into(), r"x:y\".into())]);
        assert_eq!(pairs(r"k=\ud83d\ude00é=:"), [("k".into(), "😀é=:".into())]);
        assert_eq!(pairs("alone"), [("alone".into(), String::new())]);
    }

    #[test]
    fn a_line_that_cannot_be_read_is_named() {
        let error = |bytes: &[u8]| parse(bytes).unwrap_err().to_string();
        assert!(error(b"a=1,\\\n2\r\nlog.dirs=C:\\users").starts_with("log.dirs (line 3): \\u takes"));
        assert!(error(b"log.dirs=/z\xfcrich").starts_with("log.dirs (line 1): this line is not UTF-8"));
        assert!(parse_override("cores").unwrap_err().to_string().contains("key=value"));
    }
}
