//! Formats a certificate's subject as Java's `X500Principal.getName()` does (RFC 2253), which is what ACLs name.

use std::fmt::Write;

use x509_parser::asn1_rs::{Tag, ToDer};
use x509_parser::certificate::X509Certificate;
use x509_parser::prelude::FromDer;
use x509_parser::x509::{AttributeTypeAndValue, X509Name};

const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

pub fn of(certificate: &[u8]) -> Option<String> {
    Some(format_name(X509Certificate::from_der(certificate).ok()?.1.subject()))
}

/// The most specific part comes first, the reverse of the order in the certificate.
pub fn format_name(name: &X509Name<'_>) -> String {
    let mut parts: Vec<_> = name.iter().map(|part| part.iter().map(attribute).collect::<Vec<_>>().join("+")).collect();
    parts.reverse();
    parts.join(",")
}

/// An attribute without a keyword or a text value, such as an e-mail address, is its OID and its encoding in
/// hexadecimal.
fn attribute(attribute: &AttributeTypeAndValue<'_>) -> String {
    let (number, value) = (attribute.attr_type().to_id_string(), attribute.attr_value());
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == number).map(|(_, keyword)| *keyword);
    if let Some((keyword, text)) = keyword.zip(text(value.tag(), value.data)) {
        return format!("{keyword}={}", escaped(&text));
    }
    let mut text_form = format!("{}=#", keyword.unwrap_or(&number));
    value.to_der_vec().unwrap_or_default().iter().for_each(|byte| _ = write!(text_form, "{byte:02x}"));
    text_form
}

/// Bytes that are invalid for their string type are not treated as text, so that two subjects never format the same.
fn text(tag: Tag, bytes: &[u8]) -> Option<String> {
    match tag {
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String | Tag::GeneralString => {
            String::from_utf8(bytes.into()).ok()
        }
        Tag::T61String => Some(bytes.iter().copied().map(char::from).collect()),
        Tag::BmpString => {
            let (units, []) = bytes.as_chunks() else { return None };
            char::decode_utf16(units.iter().copied().map(u16::from_be_bytes)).collect::<Result<_, _>>().ok()
        }
        _ => None,
    }
}

fn escaped(text: &str) -> String {
    let blank = [' ', '\r'];
    let inner = text.len() - text.trim_start_matches(blank).len()..text.trim_end_matches(blank).len();
    let mut escaped = String::new();
    for (at, character) in text.char_indices() {
        match character {
            '\0' => escaped.push_str("\\00"),
            _ if ",=+<>#;\"\\".contains(character) || !inner.contains(&at) => escaped.extend(['\\', character]),
            _ => escaped.push(character),
        }
    }
    escaped
}
