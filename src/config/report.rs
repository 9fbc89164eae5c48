//! Configuration errors, which fail startup, and notices, which are only logged.

use std::path::PathBuf;
use std::{fmt, io};

/// Where a setting was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Line(usize),
    Environment,
    Override,
    /// A line of one of Ranger's XML files.
    Xml(usize),
    Default,
    Dynamic,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(number) => write!(f, "line {number}"),
            Self::Xml(number) => write!(f, "line {number} of Ranger's XML"),
            Self::Environment => f.write_str("in the environment"),
            Self::Override => f.write_str("--override"),
            Self::Default => f.write_str("by default"),
            Self::Dynamic => f.write_str("a dynamic setting"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{key} ({origin}): {problem}")]
    Syntax { origin: Origin, key: String, problem: &'static str },
    #[error("{key} ({origin}): {problem}")]
    Unresolved { origin: Origin, key: String, problem: String },
    #[error("cannot read the file that {variable} names in {}: {cause}", dir.display())]
    SecretFile { variable: &'static str, dir: PathBuf, cause: io::Error },
    #[error("{key}={value} ({origin}): {problem}")]
    Value { origin: Origin, key: String, value: String, problem: String },
    /// Omits the value, which may be a password.
    #[error(
        "{key} ({origin}): ringmill does not implement this security setting, and will not run more open than it \
         was told to; remove the setting to run without it"
    )]
    Security { origin: Origin, key: String },
    #[error(
        "{key} ({origin}) is not a known setting, and to ignore it could lose data; {}",
        nearest.map_or("correct or remove it".into(), |nearest| format!("did you mean {nearest}?"))
    )]
    Misspelt { origin: Origin, key: String, nearest: Option<&'static str> },
    #[error("the listener {listener} needs {needs}")]
    Incomplete { listener: String, needs: &'static str },
    #[error(
        "{0}; each further core listens core.port.step above the one before, so choose other ports or another \
         core.port.step, or set cores=1"
    )]
    Ports(String),
    #[error("Ranger's authorizer needs {0}")]
    Ranger(&'static str),
    #[error("log.cleaner.min.compaction.lag.ms is greater than log.cleaner.max.compaction.lag.ms")]
    Lags,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    JvmOnly(Vec<String>),
    NoEffectYet(Vec<String>),
    /// These configure something that the node does not use, such as ZooKeeper or TLS.
    Unused(Vec<String>),
    FromEnvironment(Vec<String>),
    /// The names of variables that seem to be for another program.
    StrayVariables(Vec<String>),
    /// A SASL_SSL listener that ignores the unprefixed `ssl.client.auth=required`.
    NoClientAuth(String),
    Unknown {
        origin: Origin,
        key: String,
        nearest: Option<&'static str>,
    },
    Repeated {
        key: String,
        ignored: Origin,
        used: Origin,
    },
    /// A secured inter-broker listener on which no authorizer distinguishes nodes from clients.
    Unguarded(String),
}

impl Notice {
    pub fn is_warning(&self) -> bool {
        !matches!(self, Self::JvmOnly(_) | Self::FromEnvironment(_))
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::JvmOnly(keys) => {
                write!(f, "these settings tune Kafka's JVM internals and are not needed: {}", keys.join(", "))
            }
            Self::Unused(keys) => {
                write!(f, "these settings apply to nothing that this node uses, and are ignored: {}", keys.join(", "))
            }
            Self::FromEnvironment(keys) => write!(f, "these settings come from the environment: {}", keys.join(", ")),
            Self::StrayVariables(names) => write!(
                f,
                "these variables are ignored without --all-variables, because they may be for another program: {}",
                names.join(", ")
            ),
            Self::NoClientAuth(listener) => write!(
                f,
                "the SASL_SSL listener {listener} ignores ssl.client.auth, as in Kafka, and requests no certificate; \
                 set listener.name.{}.ssl.client.auth to required or none",
                listener.to_ascii_lowercase()
            ),
            Self::Unguarded(listener) => write!(
                f,
                "any client of the listener {listener} can act as a broker; set authorizer.class.name, or keep \
                 clients off it"
            ),
            Self::NoEffectYet(keys) => {
                write!(f, "these settings have no effect yet, because ringmill lacks the feature: {}", keys.join(", "))
            }
            Self::Unknown { origin, key, nearest } => {
                write!(f, "{key} ({origin}) is not a known setting and is ignored")?;
                nearest.map_or(Ok(()), |nearest| write!(f, "; did you mean {nearest}?"))
            }
            Self::Repeated { key, ignored, used } => write!(f, "{key} is set twice: {used} is used, not {ignored}"),
        }
    }
}
