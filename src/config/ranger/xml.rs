//! Parses Hadoop's XML configuration format, which Ranger's plugin uses.

use std::path::Path;

use super::super::properties::{self, Property};
use super::super::report::{ConfigError, Origin};

/// Returns the properties in order, each with its line number.
pub fn read(path: &Path) -> Result<Vec<Property>, ConfigError> {
    let unreadable = |cause| ConfigError::Unreadable { path: path.into(), cause };
    let text = properties::read_text(path).map_err(unreadable)?;
    parse(&text).map_err(|problem| unreadable(std::io::Error::other(problem)))
}

pub fn parse(text: &str) -> Result<Vec<Property>, String> {
    // The parser's own message is dropped, because it may quote part of a password.
    let document = roxmltree::Document::parse(text).map_err(|error| format!("its XML is broken at {}", error.pos()))?;
    if !document.root_element().has_tag_name("configuration") {
        return Err("expected <configuration>".into());
    }
    let property = |node: roxmltree::Node<'_, '_>| {
        let line = document.text_pos_at(node.range().start).row as usize;
        let field = |name| {
            let child = node.children().find(|child| child.has_tag_name(name));
            let texts = child.map(|child| child.children().filter(|it| it.is_text()).filter_map(|it| it.text()));
            texts.map(String::from_iter).or_else(|| node.attribute(name).map(Into::into)).map(|it| it.trim().to_owned())
        };
        let key = field("name").filter(|_| node.has_tag_name("property"));
        let key = key.ok_or_else(|| format!("line {line} is not a <property> with a <name>"))?;
        Ok(Property { key, value: field("value").unwrap_or_default(), origin: Origin::Xml(line) })
    };
    document.root_element().children().filter(roxmltree::Node::is_element).map(property).collect()
}
