//! Formatting for a terminal.

/// Escapes control characters, so that text from a broker, a client or a file cannot control the terminal or forge a
/// line.
pub fn sanitize(text: &str) -> String {
    let is_control = |it: char| it.is_control() || matches!(it, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|it| if is_control(it) { it.escape_default().to_string() } else { it.into() }).collect()
}

/// Lines of aligned columns. The rows are as long as the first.
pub fn columns(rows: &[Vec<String>], is_number: impl Fn(usize) -> bool) -> Vec<String> {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let cell = |(column, (text, &width)): (usize, (&String, &usize))| match is_number(column) {
        true => format!("{text:>width$}"),
        false => format!("{text:<width$}"),
    };
    let line = |row: &Vec<String>| row.iter().zip(&widths).enumerate().map(cell).collect::<Vec<_>>().join("  ");
    rows.iter().map(|row| line(row).trim_end().to_owned()).collect()
}

/// Formats a size with three digits, in powers of ten.
pub fn bytes(count: f64) -> String {
    let (mut value, mut units) = (count, ["B", "kB", "MB", "GB", "TB", "PB"].as_slice());
    while value >= 999.5 && units.len() > 1 {
        (value, units) = (value / 1000.0, &units[1..]);
    }
    let decimals = if units[0] == "B" { 0 } else { usize::from(value < 99.95) + usize::from(value < 9.995) };
    format!("{value:.decimals$} {}", units[0])
}

#[test]
fn sizes_have_three_digits_and_control_characters_are_escaped() {
    assert_eq!([0.0, 999.0, 999_600.0, 12_340_000.0].map(bytes), ["0 B", "999 B", "1.00 MB", "12.3 MB"]);
    assert_eq!(sanitize("é\n\u{1b}[2J"), "é\\n\\u{1b}[2J");
}
