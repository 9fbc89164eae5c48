//! Regular expressions from clients. The syntax is the `regex` crate's, which is nearly the same as Kafka's RE2.

use regex::bytes::{Regex, RegexBuilder};

// Together these bound the time that a match takes.
const PATTERN_BYTES_MAX: usize = 8 << 10;
const COMPILED_BYTES_MAX: usize = 512 << 10;

/// Compiles a pattern that must match a whole name. The error says what is wrong with the pattern.
pub fn whole_names(pattern: &str) -> Result<Regex, String> {
    if pattern.len() > PATTERN_BYTES_MAX {
        return Err(format!("it is longer than {PATTERN_BYTES_MAX} bytes"));
    }
    // Unicode is off because its character classes are large.
    let build = |pattern: &str| RegexBuilder::new(pattern).unicode(false).size_limit(COMPILED_BYTES_MAX).build();
    // The pattern must also compile alone, or `a)|(b` would escape the anchoring group.
    build(pattern).and_then(|_| build(&format!("^(?:{pattern})$"))).map_err(|error| error.to_string())
}
