//! Finds the value of a SASL setting, and the options of a login module, for one listener or for a client.

use std::collections::BTreeMap;

use super::{JAAS, Mechanism};
use crate::config::jaas::JaasEntry;
use crate::config::jaas_file::JaasFile;
use crate::config::properties::Property;
use crate::config::report::ConfigError;
use crate::config::secret::Secret;
use crate::config::settings::Settings;

/// The options of a login module.
#[derive(Default)]
pub struct Options(pub BTreeMap<String, Secret>);

impl Options {
    /// For an option that is no secret. An empty one counts as not set.
    pub fn text(&self, name: &str) -> Option<String> {
        self.0.get(name).map(|value| value.expose().to_owned()).filter(|value| !value.is_empty())
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.text(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// Those whose names begin with `prefix`, without it.
    pub fn prefixed<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (String, &'a Secret)> {
        self.0.iter().filter_map(move |(name, value)| Some((name.strip_prefix(prefix)?.to_owned(), value)))
    }
}

/// The settings of one mechanism.
pub struct Scope<'a> {
    pub settings: &'a mut Settings,
    /// `None` for a client.
    pub listener: Option<&'a str>,
    pub mechanism: Mechanism,
}

impl Scope<'_> {
    fn prefixed(&self, key: &str) -> String {
        format!("{}.{key}", self.mechanism.name().to_ascii_lowercase())
    }

    /// The key for this listener and mechanism, else the one for this listener, else the general one.
    pub fn take(&mut self, key: &'static str) -> Result<Option<Property>, ConfigError> {
        let Some(listener) = self.listener else { return self.settings.take(key) };
        let own = self.settings.take_for_listener(listener, &self.prefixed(key))?;
        Ok(own.or(self.settings.take_for_listener(listener, key)?))
    }

    pub fn parsed<T>(
        &mut self,
        key: &'static str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, ConfigError> {
        self.take(key)?.map(|given| given.parse(parse)).transpose()
    }

    pub fn text(&mut self, key: &'static str) -> Result<Option<String>, ConfigError> {
        Ok(self.take(key)?.map(|given| given.value))
    }

    /// Where the login module's options belong, for error messages.
    pub fn jaas_key(&self) -> String {
        let of_listener =
            |listener: &str| format!("listener.name.{}.{}", listener.to_ascii_lowercase(), self.prefixed(JAAS));
        self.listener.map_or(JAAS.into(), of_listener)
    }

    /// The file is read only if it is needed, because `KAFKA_OPTS` may be set for another program.
    pub fn options(&mut self) -> Result<Option<Options>, ConfigError> {
        let Some(listener) = self.listener else { return self.client_options() };
        if let Some(own) = self.own_options(listener)? {
            return Ok(Some(own));
        }
        let section = format!("{}.KafkaServer", listener.to_ascii_lowercase());
        match self.file_options(&[&section, "KafkaServer"])? {
            Some(options) => Ok(Some(options)),
            None => self.general_options(listener),
        }
    }

    /// For a mechanism that needs no options. A malformed entry is still reported.
    pub fn check_options(&mut self, listener: &str) -> Result<(), ConfigError> {
        if self.own_options(listener)?.is_none() {
            self.general_options(listener)?;
        }
        Ok(())
    }

    fn own_options(&mut self, listener: &str) -> Result<Option<Options>, ConfigError> {
        let module = self.mechanism.module();
        let parse = |text: &str| match JaasEntry::parse(text)? {
            entry if entry.module == module => Ok(Options(entry.options)),
            _ => Err(format!("expected the module {module}")),
        };
        self.settings.take_for_listener(listener, &self.prefixed(JAAS))?.map(|own| own.parse(parse)).transpose()
    }

    /// An entry without a mechanism prefix applies to the mechanisms of its login module.
    fn general_options(&mut self, listener: &str) -> Result<Option<Options>, ConfigError> {
        let entry =
            self.settings.take_for_listener(listener, JAAS)?.map(|it| it.parse(JaasEntry::parse)).transpose()?;
        Ok(entry.filter(|entry| entry.module == self.mechanism.module()).map(|entry| Options(entry.options)))
    }

    fn file_options(&mut self, sections: &[&str]) -> Result<Option<Options>, ConfigError> {
        let Some(file) = JaasFile::read(self.settings)? else { return Ok(None) };
        Ok(file.options(sections, self.mechanism.module())?.map(Options))
    }

    fn client_options(&mut self) -> Result<Option<Options>, ConfigError> {
        match self.settings.parsed(JAAS, JaasEntry::parse)? {
            Some(entry) => Ok(Some(Options(entry.options))),
            None if self.settings.take("sasl.password")?.is_some() => Ok(None),
            None => self.file_options(&["KafkaClient"]),
        }
    }
}
