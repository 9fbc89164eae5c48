//! The value types of dynamic settings, parsed and printed as Kafka does.

use std::fmt;
use std::ops::RangeInclusive;

use super::settings::{boolean, items, number};
use crate::model::Codec;

/// A setting's type, as DescribeConfigs reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConfigType {
    Boolean,
    String,
    Int,
    Long,
    Double,
    List,
    /// Its value is never shown.
    Password,
}

/// The type and the valid values of a setting that is kept as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Domain {
    Boolean,
    /// The least and the greatest value.
    Int(i64, i64),
    Long(i64, i64),
    Double,
    OneOf(&'static [&'static str]),
    Text,
    List,
    Password,
}

impl Domain {
    pub fn kind(self) -> ConfigType {
        match self {
            Self::Boolean => ConfigType::Boolean,
            Self::Int(..) => ConfigType::Int,
            Self::Long(..) => ConfigType::Long,
            Self::Double => ConfigType::Double,
            Self::OneOf(_) | Self::Text => ConfigType::String,
            Self::List => ConfigType::List,
            Self::Password => ConfigType::Password,
        }
    }

    /// The error never quotes the value.
    pub fn check(self, text: &str) -> Result<(), String> {
        match self {
            Self::Boolean => boolean(text).map(drop),
            Self::Int(least, most) | Self::Long(least, most) => number::<i64>(text, least..=most).map(drop),
            Self::Double if text.parse().is_ok_and(f64::is_finite) => Ok(()),
            Self::Double => Err("expected a number".into()),
            Self::OneOf(choices) if choices.iter().any(|choice| choice.eq_ignore_ascii_case(text)) => Ok(()),
            Self::OneOf(choices) => Err(format!("expected {}", choices.join(" or "))),
            Self::Text | Self::List | Self::Password => Ok(()),
        }
    }
}

/// The valid values of a setting (Kafka: `ConfigDef.Validator`).
pub trait Validator<T> {
    fn parse(&self, text: &str) -> Result<T, String>;
    fn show(&self, value: &T) -> String;
}

impl<T: TryFrom<i64> + ToString> Validator<T> for RangeInclusive<i64> {
    fn parse(&self, text: &str) -> Result<T, String> {
        number(text, self.clone())
    }

    fn show(&self, value: &T) -> String {
        value.to_string()
    }
}

pub struct Booleans;

impl Validator<bool> for Booleans {
    fn parse(&self, text: &str) -> Result<bool, String> {
        boolean(text)
    }

    fn show(&self, value: &bool) -> String {
        value.to_string()
    }
}

/// From 0 to 1, and so never NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ratio(pub f64);

impl Eq for Ratio {}

pub struct Ratios;

impl Validator<Ratio> for Ratios {
    fn parse(&self, text: &str) -> Result<Ratio, String> {
        let ratio = text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
        ratio.map(Ratio).ok_or_else(|| "expected a number from 0 to 1".into())
    }

    fn show(&self, value: &Ratio) -> String {
        format!("{:?}", value.0)
    }
}

/// An enumeration: each valid value with its name.
pub struct OneOf<T: 'static>(pub &'static [(&'static str, T)]);

impl<T: Copy + PartialEq> Validator<T> for OneOf<T> {
    fn parse(&self, text: &str) -> Result<T, String> {
        let names = || self.0.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
        let found = self.0.iter().find(|(name, _)| *name == text);
        found.map(|(_, value)| *value).ok_or_else(|| format!("expected one of {}", names()))
    }

    fn show(&self, value: &T) -> String {
        self.0.iter().find(|(_, named)| named == value).expect("it was parsed from a name").0.into()
    }
}

/// True for LogAppendTime, where the broker sets each batch's timestamp.
pub const TIMESTAMP_TYPES: OneOf<bool> = OneOf(&[("CreateTime", false), ("LogAppendTime", true)]);

pub const CODECS: OneOf<Option<Codec>> = OneOf(&[
    ("producer", None),
    ("uncompressed", Some(Codec::None)),
    ("gzip", Some(Codec::Gzip)),
    ("snappy", Some(Codec::Snappy)),
    ("lz4", Some(Codec::Lz4)),
    ("zstd", Some(Codec::Zstd)),
]);

/// With neither, records are kept forever.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CleanupPolicy {
    pub compact: bool,
    pub delete: bool,
}

impl fmt::Display for CleanupPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = [self.compact.then_some("compact"), self.delete.then_some("delete")];
        f.write_str(&names.into_iter().flatten().collect::<Vec<_>>().join(","))
    }
}

pub struct CleanupPolicies;

impl Validator<CleanupPolicy> for CleanupPolicies {
    fn parse(&self, text: &str) -> Result<CleanupPolicy, String> {
        items(text).try_fold(CleanupPolicy::default(), |policy, item| match item {
            "compact" => Ok(CleanupPolicy { compact: true, ..policy }),
            "delete" => Ok(CleanupPolicy { delete: true, ..policy }),
            _ => Err("expected compact, delete, or both with a comma".into()),
        })
    }

    fn show(&self, policy: &CleanupPolicy) -> String {
        policy.to_string()
    }
}

pub struct GzipLevels;

impl Validator<i32> for GzipLevels {
    fn parse(&self, text: &str) -> Result<i32, String> {
        number(text, -1..=-1).or_else(|_| number(text, 1..=9)).map_err(|expected| expected + ", or -1")
    }

    fn show(&self, level: &i32) -> String {
        level.to_string()
    }
}
