//! The raw settings, from which each part of the configuration takes and parses its own.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use super::environment::Environment;
use super::properties::Property;
use super::report::{ConfigError, Notice, Origin};
use super::secret::{HIDDEN, is_secret};
use crate::model::{Map, Set};

/// The largest value of a setting that Kafka declares as an int.
pub const INT_MAX: i64 = i32::MAX as i64;

#[derive(Clone, Default)]
pub struct Settings {
    /// The directory of the properties file.
    pub dir: Option<PathBuf>,
    pub environment: Environment,
    given: Map<String, Property>,
    /// By key, why a value's reference to a config provider cannot be resolved.
    unresolved: Map<String, String>,
    /// Every key that has been requested, which in the end is every supported key.
    supported: Set<&'static str>,
    /// The supported keys, plus their listener-prefixed forms.
    read: Set<String>,
    /// The given values of supported keys, with secrets hidden.
    pub taken: BTreeMap<&'static str, String>,
    pub(super) has_variables: bool,
    /// What reading the settings has found worth a log line.
    pub(super) notices: Vec<Notice>,
}

impl Settings {
    pub fn new(dir: Option<&Path>, environment: Environment) -> Self {
        Self { dir: dir.map(Into::into), environment, ..Self::default() }
    }

    /// Whether any broker setting came from a `KAFKA_*` variable.
    pub fn is_from_environment(&self) -> bool {
        self.has_variables
    }

    pub fn set_unless_given(&mut self, property: Property) {
        self.given.entry(property.key.clone()).or_insert(property);
    }

    /// The last value of a key wins, as in Kafka.
    pub fn set(&mut self, property: Property) -> Option<Notice> {
        let earlier = self.given.insert(property.key.clone(), property.clone())?;
        let both_in_file = matches!((earlier.origin, property.origin), (Origin::Line(_), Origin::Line(_)));
        let repeated = Notice::Repeated { key: property.key, ignored: earlier.origin, used: property.origin };
        (both_in_file && earlier.value != property.value).then_some(repeated)
    }

    /// A copy that has only the keys that begin with `prefix`.
    pub fn only(&self, prefix: &str) -> Self {
        let mut copy = Self::new(self.dir.as_deref(), self.environment.clone());
        copy.given.extend(self.given.clone().into_iter().filter(|(key, _)| key.starts_with(prefix)));
        copy
    }

    /// Sets every key of `other`, with its value or the reason why that cannot be resolved.
    pub fn overlay(&mut self, other: Self) {
        self.unresolved.retain(|key, _| !other.given.contains_key(key));
        self.unresolved.extend(other.unresolved);
        self.given.extend(other.given);
    }

    /// A value for which `replace` fails is an error only once it is read.
    pub fn replace_values(&mut self, replace: impl Fn(&str) -> Result<String, String>) {
        for (key, property) in &mut self.given {
            match replace(&property.value) {
                Ok(value) => property.value = value,
                Err(problem) => _ = self.unresolved.insert(key.clone(), problem),
            }
        }
    }

    /// Reads every key that begins with `prefix`.
    pub fn take_prefixed(&mut self, prefix: &str) -> Vec<Property> {
        let found = Vec::from_iter(self.given.values().filter(|given| given.key.starts_with(prefix)).cloned());
        self.read.extend(found.iter().map(|given| given.key.clone()));
        found
    }

    /// A key with an empty value counts as not set.
    pub fn take(&mut self, key: &'static str) -> Result<Option<Property>, ConfigError> {
        self.supported.insert(key);
        let property = self.read(key)?;
        if let Some(Property { value, .. }) = &property {
            self.taken.insert(key, if is_secret(key) { HIDDEN.into() } else { value.clone() });
        }
        Ok(property)
    }

    /// For a key whose empty value means something other than its default.
    pub fn take_even_if_empty(&mut self, key: &'static str) -> Result<Option<Property>, ConfigError> {
        let property = self.take(key)?.or_else(|| self.given.get(key).cloned());
        self.taken.extend(property.as_ref().map(|property| (key, property.value.clone())));
        Ok(property)
    }

    /// Reads `listener.name.<listener>.<key>`, or else `<key>`. A key that DescribeConfigs lists must also be passed to
    /// `take`.
    pub fn take_for_listener(&mut self, listener: &str, key: &str) -> Result<Option<Property>, ConfigError> {
        let (own, general) = (key_for_listener(listener, key), self.read(key)?);
        if self.given.contains_key(&own) { self.read(&own) } else { Ok(general) }
    }

    /// Whether the key that applies to the listener was set to an empty value.
    pub fn is_emptied_for_listener(&self, listener: &str, key: &str) -> bool {
        let given = self.given.get(&key_for_listener(listener, key)).or_else(|| self.given.get(key));
        given.is_some_and(|given| given.value.is_empty())
    }

    fn read(&mut self, key: &str) -> Result<Option<Property>, ConfigError> {
        self.read.insert(key.into());
        let Some(property) = self.given.get(key).filter(|given| !given.value.is_empty()) else {
            return Ok(None);
        };
        if let Some(problem) = self.unresolved.get(key).cloned() {
            return Err(ConfigError::Unresolved { origin: property.origin, key: key.into(), problem });
        }
        // Java would make a trailing comment or quotes part of the value, for example of a directory name. A password
        // may hold anything.
        if !is_secret(key) && (property.value.contains(" #") || property.value.contains("\t#")) {
            return Err(property.refuse("a comment needs a line of its own"));
        }
        if !is_secret(key) && property.value.starts_with(['"', '\'']) {
            return Err(property.refuse("write the value without quotes"));
        }
        Ok(Some(property.clone()))
    }

    pub fn take_or(&mut self, key: &'static str, default: &str) -> Result<Property, ConfigError> {
        let fallback = || Property { key: key.into(), value: default.into(), origin: Origin::Default };
        Ok(self.take(key)?.unwrap_or_else(fallback))
    }

    pub fn parsed<T>(
        &mut self,
        key: &'static str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, ConfigError> {
        self.take(key)?.map(|property| property.parse(parse)).transpose()
    }

    /// Every number in `range` must fit in `T`.
    pub fn number<T: TryFrom<i64>>(
        &mut self,
        key: &'static str,
        range: RangeInclusive<i64>,
    ) -> Result<Option<T>, ConfigError> {
        self.parsed(key, |text| number(text, range))
    }

    pub fn supported_keys(&self) -> impl Iterator<Item = &'static str> {
        self.supported.iter().copied()
    }

    /// The settings that were read, and have an empty value.
    pub fn emptied(&self) -> impl Iterator<Item = &Property> {
        self.given.values().filter(|given| given.value.is_empty() && self.read.contains(&given.key))
    }

    /// The settings that nothing has read.
    pub fn unread(&self) -> impl Iterator<Item = &Property> {
        self.given.values().filter(|given| !self.read.contains(&given.key))
    }
}

fn key_for_listener(listener: &str, key: &str) -> String {
    format!("listener.name.{}.{key}", listener.to_ascii_lowercase())
}

impl Property {
    pub fn refuse(&self, problem: impl Into<String>) -> ConfigError {
        let Self { key, value, origin } = self.clone();
        let value = if is_secret(&key) { HIDDEN.into() } else { value };
        ConfigError::Value { origin, key, value, problem: problem.into() }
    }

    pub fn parse<T>(&self, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<T, ConfigError> {
        parse(&self.value).map_err(|problem| self.refuse(problem))
    }
}

pub fn number<T: TryFrom<i64>>(text: &str, range: RangeInclusive<i64>) -> Result<T, String> {
    let within = text.trim().parse().ok().filter(|number| range.contains(number));
    within.and_then(|number| T::try_from(number).ok()).ok_or_else(|| match range.into_inner() {
        (least, i64::MAX) => format!("expected a whole number of at least {least}"),
        (least, most) => format!("expected a whole number from {least} to {most}"),
    })
}

pub fn boolean(text: &str) -> Result<bool, String> {
    text.to_ascii_lowercase().parse().map_err(|_| "expected true or false".into())
}

/// The items of a comma-separated list.
pub fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// The candidate that `key` most likely misspells.
pub fn nearest(key: &str, candidates: impl Iterator<Item = &'static str>) -> Option<&'static str> {
    /// Edit distance takes time in the product of the lengths, and clients choose the keys of a topic.
    const KEY_BYTES_MAX: usize = 100;
    if key.len() > KEY_BYTES_MAX {
        return None;
    }
    let key = key.to_ascii_lowercase().replace(['_', '-'], ".");
    let (distance, nearest) = candidates.map(|known| (strsim::osa_distance(&key, known), known)).min()?;
    (distance <= (key.len() / 4).max(1)).then_some(nearest)
}
