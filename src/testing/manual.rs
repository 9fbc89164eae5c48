//! Keeps the manual true: pages that are made from the code, and links.

use std::fs;
use std::path::{Path, PathBuf};

fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Fails unless the page in `docs` has this text, or `UPDATE_DOCS` is set and it is written.
pub fn expect_page(name: &str, text: &str) {
    const REMEDY: &str = "UPDATE_DOCS=1 cargo test the_manual";
    let (path, text) = (in_project("docs").join(name), format!("<!-- Made from the code by `{REMEDY}`. -->\n{text}"));
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, &text).unwrap();
    }
    assert!(fs::read_to_string(path).is_ok_and(|page| page == text), "docs/{name} is out of date: run `{REMEDY}`");
}

fn has_heading(page: &str, anchor: &str) -> bool {
    let kept = |it: &char| it.is_alphanumeric() || " -_".contains(*it);
    let headings = page.lines().filter(|line| line.starts_with('#')).map(|line| line.trim_start_matches('#').trim());
    headings
        .map(|it| String::from_iter(it.to_lowercase().chars().filter(kept)).replace(' ', "-"))
        .any(|it| it == anchor)
}

#[test]
fn the_manual_has_no_broken_link() {
    let pages = fs::read_dir(in_project("docs")).unwrap().map(|entry| entry.unwrap().path());
    let mut broken = Vec::new();
    for page in pages
        .filter(|it| it.extension().is_some_and(|it| it == "md"))
        .chain(["README.md", "CHANGELOG.md"].map(in_project))
    {
        let text = fs::read_to_string(&page).unwrap();
        for link in
            text.split("](").skip(1).filter_map(|it| Some(it.split_once(')')?.0)).filter(|it| !it.contains("://"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !target.exists() || !(anchor.is_empty() || has_heading(&fs::read_to_string(target).unwrap(), anchor)) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
