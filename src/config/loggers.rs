//! Log levels: `log.level` at startup, and Kafka's `broker-loggers` after that. `docs/monitoring.md` lists the loggers.

use std::sync::{Mutex, MutexGuard};

use super::report::ConfigError;
use super::settings::{Settings, items};

/// After the root, each is a module of this crate, with dots for its separators. A parent comes before its children.
const LOGGERS: [&str; 11] = [
    "root",
    "ringmill.cluster",
    "ringmill.coordinator",
    "ringmill.coordinator.group",
    "ringmill.coordinator.transaction",
    "ringmill.replica",
    "ringmill.security",
    "ringmill.server",
    "ringmill.server.api",
    "ringmill.server.api.authorize",
    "ringmill.storage",
];

/// Log4j's levels. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LogLevel {
    Fatal,
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

impl LogLevel {
    const ALL: [Self; 6] = [Self::Fatal, Self::Error, Self::Warn, Self::Info, Self::Debug, Self::Trace];

    pub fn name(self) -> &'static str {
        ["FATAL", "ERROR", "WARN", "INFO", "DEBUG", "TRACE"][self as usize]
    }

    fn parse(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|level| level.name().eq_ignore_ascii_case(text.trim()));
        found
            .ok_or_else(|| format!("{text:.200} is no log level; choose from {}", Self::ALL.map(Self::name).join(", ")))
    }
}

/// The level of each logger that has one of its own. The root always has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogLevels([Option<LogLevel>; LOGGERS.len()]);

impl LogLevels {
    pub const DEFAULT: Self = {
        let mut levels = [None; LOGGERS.len()];
        levels[0] = Some(LogLevel::Info);
        Self(levels)
    };

    /// Without the key, the variable of Kafka's container image applies, if it has a level that we know.
    pub(super) fn take(settings: &mut Settings) -> Result<Self, ConfigError> {
        let of_image = settings.environment.get("KAFKA_LOG4J_ROOT_LOGLEVEL").and_then(|level| Self::parse(level).ok());
        Ok(settings.parsed("log.level", Self::parse)?.or(of_image).unwrap_or(Self::DEFAULT))
    }

    /// Parses a list such as `WARN,ringmill.cluster=DEBUG`.
    fn parse(text: &str) -> Result<Self, String> {
        let mut levels = Self::DEFAULT;
        for item in items(text) {
            let (logger, level) = item.split_once('=').unwrap_or((LOGGERS[0], item));
            levels.set(logger.trim(), Some(level))?;
        }
        Ok(levels)
    }

    /// With `None` the logger follows its parent again.
    pub fn set(&mut self, logger: &str, level: Option<&str>) -> Result<(), String> {
        let index = LOGGERS.iter().position(|known| *known == logger);
        let index =
            index.ok_or_else(|| format!("there is no logger {logger:.200}; choose from {}", LOGGERS.join(", ")))?;
        if index == 0 && level.is_none() {
            return Err("the level of the root logger cannot be removed".into());
        }
        self.0[index] = level.map(LogLevel::parse).transpose()?;
        Ok(())
    }

    /// The effective level of a logger, or of a module's path.
    pub fn of(&self, name: &str) -> LogLevel {
        let covers = |logger: &str| {
            let mut parts = name.split(['.', ':']).filter(|part| !part.is_empty());
            logger.split('.').all(|part| parts.next() == Some(part))
        };
        let own = LOGGERS.into_iter().zip(self.0).rev().find_map(|(logger, level)| level.filter(|_| covers(logger)));
        own.or(self.0[0]).expect("the root has a level")
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'static str, LogLevel)> {
        LOGGERS.into_iter().map(|logger| (logger, self.of(logger)))
    }
}

/// The log levels of a running node. As in Kafka, changes last until it stops.
pub struct Loggers {
    levels: Mutex<LogLevels>,
    apply: fn(LogLevels),
}

impl Loggers {
    /// `apply` is called with the levels after each change.
    pub fn new(levels: LogLevels, apply: fn(LogLevels)) -> Self {
        Self { levels: Mutex::new(levels), apply }
    }

    fn lock(&self) -> MutexGuard<'_, LogLevels> {
        self.levels.lock().expect("a panic aborts")
    }

    pub fn levels(&self) -> LogLevels {
        *self.lock()
    }

    /// Keeps the result of `change` unless it fails.
    pub fn update<E>(&self, change: impl FnOnce(LogLevels) -> Result<LogLevels, E>) -> Result<(), E> {
        let mut levels = self.lock();
        *levels = change(*levels)?;
        (self.apply)(*levels);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::environment::tests::load_in;

    #[test]
    fn the_nearest_logger_with_a_level_applies() {
        let levels = LogLevels::parse("warn, ringmill.server=DEBUG,ringmill.server.api.authorize = ERROR").unwrap();
        let of = |modules: [&str; 2]| modules.map(|module| levels.of(module));
        assert_eq!(of(["ringmill.server", "ringmill::server::api::dispatch"]), [LogLevel::Debug; 2]);
        assert_eq!(of(["ringmill.serverless", "glommio"]), [LogLevel::Warn; 2]);
        assert_eq!(levels.of("ringmill.server.api.authorize"), LogLevel::Error);
        assert!(LogLevels::parse("kafka=INFO").unwrap_err().contains("choose from root, ringmill.cluster"));
        assert!(LogLevels::parse("loud").unwrap_err().contains("FATAL, ERROR"));
    }

    #[test]
    fn the_images_variable_sets_the_root_level_unless_the_key_does() {
        let dir = tempfile::tempdir().unwrap();
        for (file, expected) in [("", LogLevel::Warn), ("log.level=DEBUG", LogLevel::Debug)] {
            let (config, _) = load_in(dir.path(), file, &["KAFKA_LOG4J_ROOT_LOGLEVEL=WARN"]).unwrap();
            assert_eq!(config.log_levels.of("root"), expected);
        }
    }

    #[test]
    fn every_logger_is_a_module() {
        for logger in &LOGGERS[1..] {
            let path =
                format!("{}/{}", env!("CARGO_MANIFEST_DIR"), logger.replace("ringmill", "src").replace('.', "/"));
            assert!(std::fs::exists(&path).unwrap() || std::fs::exists(path + ".rs").unwrap(), "{logger}");
        }
    }
}
