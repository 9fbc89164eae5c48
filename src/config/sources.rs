//! Gathers the raw settings from the places where they are given, in order of precedence.

use std::path::Path;

use super::environment::{self, Environment};
use super::properties::{self, Property};
use super::report::{ConfigError, Notice, Origin};
use super::settings::Settings;
use super::{providers, read, unread};

/// Where a node's settings come from. Each wins over those before it.
#[derive(Default)]
pub struct Sources<'a> {
    /// The file of `--defaults`.
    pub defaults: Option<&'a Path>,
    pub file: Option<&'a Path>,
    pub environment: Environment,
    /// Whether the variables apply beside a file even if all of them could be for other programs.
    pub all_variables: bool,
    /// The arguments of `--override`.
    pub overrides: &'a [String],
}

impl Sources<'_> {
    /// `file` is the content of the properties file, and `dir` its directory.
    pub(super) fn gather(self, file: &[u8], dir: Option<&Path>) -> Result<(Settings, Vec<Notice>), ConfigError> {
        // Outside its image Kafka reads no variables, so those of a host's clients must not change a node there.
        let strays = self.environment.strays().filter(|_| self.file.is_some() && !self.all_variables);
        let variables = if strays.is_some() { Vec::new() } else { self.environment.properties()? };
        let known = variables.iter().map(|it| it.key.clone()).filter(|key| unread::is_known(key));
        let known = Vec::from_iter(known);
        let advertised = variables.iter().rfind(|it| it.key == "advertised.listeners" && !it.value.is_empty());
        let derived = advertised.map(environment::listeners_for);

        let mut given = properties::parse(file)?;
        // The image takes an empty KAFKA_LISTENERS for an unset one.
        given.extend(
            variables.into_iter().filter(|it| derived.is_none() || it.key != "listeners" || !it.value.is_empty()),
        );
        for argument in self.overrides {
            given.push(properties::parse_override(argument)?);
        }
        let mut settings = Settings::new(dir, self.environment);
        settings.has_variables = known.iter().any(|key| key != "cluster.id");
        let mut notices: Vec<_> = given.into_iter().filter_map(|property| settings.set(property)).collect();
        notices.extend(strays.map(Notice::StrayVariables));
        notices.extend((!known.is_empty()).then_some(Notice::FromEnvironment(known)));

        let defaults = properties::parse(&self.defaults.map(read).transpose()?.unwrap_or_default())?;
        let defaults = defaults.into_iter().rev().map(|it| Property { origin: Origin::Default, ..it });
        derived.into_iter().chain(defaults).for_each(|property| settings.set_unless_given(property));
        providers::resolve(&mut settings)?;
        Ok((settings, notices))
    }
}
