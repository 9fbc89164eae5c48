//! What a command prints: tables for people, or the same as JSON for scripts.

use std::io::{self, Write};

use serde_json::{Map, Value};

use crate::cli::terminal;

/// A column whose name ends in `bytes` is shown with a unit.
pub struct Table {
    columns: &'static [&'static str],
    rows: Vec<Vec<Value>>,
}

/// Builds a row from any values that serde can serialise.
macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$(serde_json::json!($cell)),*] };
}
pub(super) use row;

impl Table {
    pub fn new(columns: &'static [&'static str], rows: impl IntoIterator<Item = Vec<Value>>) -> Self {
        let rows: Vec<_> = rows.into_iter().collect();
        assert!(rows.iter().all(|row| row.len() == columns.len()));
        Self { columns, rows }
    }

    fn json(&self) -> Value {
        let object = |row: &Vec<Value>| Value::from_iter(self.columns.iter().copied().zip(row.iter().cloned()));
        self.rows.iter().map(object).collect()
    }

    pub fn lines(&self) -> Vec<String> {
        let head = self.columns.iter().map(|name| label(name).to_uppercase()).collect();
        let cells = |row: &Vec<Value>| self.columns.iter().zip(row).map(|(name, value)| show(name, value)).collect();
        let rows: Vec<_> = [head].into_iter().chain(self.rows.iter().map(cells)).collect();
        terminal::columns(&rows, |column| self.rows.iter().any(|row| row[column].is_number()))
    }
}

fn label(name: &str) -> String {
    name.trim_end_matches("_bytes").replace('_', " ")
}

fn show(name: &str, value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::Bool(holds) => if *holds { "yes" } else { "no" }.into(),
        Value::String(text) => terminal::sanitize(text),
        Value::Number(count) if name.ends_with("bytes") => terminal::bytes(count.as_f64().unwrap_or_default()),
        Value::Array(items) if items.is_empty() => "-".into(),
        Value::Array(items) => items.iter().map(|item| show("", item)).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

#[derive(Clone, Copy, clap::Args)]
pub struct Output {
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    pub json: bool,
}

impl Output {
    fn print(self, json: impl FnOnce() -> Value, lines: impl FnOnce() -> Vec<String>) -> io::Result<()> {
        let text = if self.json { json().to_string() } else { lines().join("\n") };
        writeln!(io::stdout(), "{text}")
    }

    pub fn table(self, table: &Table) -> io::Result<()> {
        self.print(|| table.json(), || table.lines())
    }

    /// Prints what a command has done.
    pub fn done(self, sentence: &str, json: Value) -> io::Result<()> {
        self.print(|| json, || vec![terminal::sanitize(sentence)])
    }

    /// Prints some facts, and then the tables that have rows. In JSON they are all fields of one object.
    pub fn report(self, facts: &[(&str, Value)], tables: &[(&str, Table)]) -> io::Result<()> {
        let json = || {
            let fields = facts.iter().cloned().chain(tables.iter().map(|(name, table)| (*name, table.json())));
            Value::Object(Map::from_iter(fields.map(|(name, value)| (name.to_owned(), value))))
        };
        self.print(json, || {
            let facts: Vec<_> = facts.iter().map(|(name, value)| vec![label(name), show(name, value)]).collect();
            let tables = tables.iter().filter(|(_, table)| !table.rows.is_empty()).map(|(_, table)| table.lines());
            let parts = [terminal::columns(&facts, |_| false)].into_iter().chain(tables);
            parts.filter(|lines| !lines.is_empty()).collect::<Vec<_>>().join(&String::new())
        })
    }
}

#[test]
fn a_table_is_aligned_for_people_and_exact_for_scripts() {
    let table = Table::new(&["name", "size_bytes", "in_sync"], [row!["a\tb", 1500, [1, 2]], row!["c", 7, [0; 0]]]);
    assert_eq!(table.lines(), ["NAME     SIZE  IN SYNC", "a\\tb  1.50 kB  1,2", "c         7 B  -"]);
    assert_eq!(table.json()[0].to_string(), r#"{"in_sync":[1,2],"name":"a\tb","size_bytes":1500}"#);
}
