//! The TLS and SASL settings of a node's listeners, with its dynamic settings laid over those of its file.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::dynamic::{dynamic_key, is_about_security, split_listener};
use super::listeners::Listeners;
use super::properties::Property;
use super::report::{ConfigError, Origin};
use super::secret::is_secret;
use super::settings::Settings;
use super::{Config, Mechanism, Overrides, SaslConfig, StoreSource, TlsConfig, critical, providers};

/// The settings that a [`Config`] was parsed from. They hold secrets, and say nothing that its other fields do not, so
/// they are neither shown nor compared.
#[derive(Clone)]
pub(super) struct RawSettings(pub Arc<(Settings, Listeners)>);

impl fmt::Debug for RawSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl PartialEq for RawSettings {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for RawSettings {}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListenerSettings {
    pub tls: BTreeMap<String, TlsConfig>,
    pub sasl: SaslConfig,
}

/// Those of a node's dynamic settings that are about TLS and SASL.
pub fn security_overrides(dynamic: &Overrides) -> Overrides {
    dynamic.iter().filter(|(key, _)| is_about_security(key)).map(|(key, value)| (key.clone(), value.clone())).collect()
}

impl Config {
    /// `dynamic` comes from [`security_overrides`]. This may read files, so it blocks.
    pub fn listener_settings(&self, dynamic: &Overrides) -> Result<ListenerSettings, ConfigError> {
        if dynamic.is_empty() {
            return Ok(ListenerSettings { tls: self.tls.clone(), sasl: self.sasl.clone() });
        }
        let (mut settings, listeners) = (self.raw.0.0.clone(), &self.raw.0.1);
        let property = |(key, value): (&String, &String)| Property {
            key: key.clone(),
            value: value.clone(),
            origin: Origin::Dynamic,
        };
        let (secrets, others): (Vec<_>, Vec<_>) = dynamic.iter().map(property).partition(|it| is_secret(&it.key));
        // Only secrets may refer to a config provider, because an error would show the client any other value.
        let mut own = settings.only("config.providers");
        secrets.into_iter().for_each(|secret| _ = own.set(secret));
        providers::resolve(&mut own)?;
        others.into_iter().for_each(|other| _ = own.set(other));
        settings.overlay(own);
        let tls = TlsConfig::take(&mut settings, listeners)?;
        let sasl = SaslConfig::take(&mut settings, listeners, self.cluster.is_standalone)?;
        Ok(ListenerSettings { tls, sasl })
    }

    /// The path that the node's file gives the store which `key`, with its listener's prefix, locates.
    pub fn store_file(&self, key: &str) -> Option<&Path> {
        let (listener, general) = split_listener(key);
        let tls = self.tls.get(&listener?.to_ascii_uppercase())?;
        let store = match general {
            "ssl.keystore.location" => tls.keystore.as_ref()?,
            "ssl.truststore.location" => tls.truststore.as_ref()?,
            _ => return None,
        };
        if let StoreSource::File(path) = &store.source { Some(path) } else { None }
    }

    /// Rejects a new setting that would be ignored, as one for a misspelt listener would.
    pub fn check_security_override(&self, key: &str, value: &str) -> Result<(), String> {
        let (listener, general) = split_listener(key);
        if value.is_empty() && critical::needs_a_value(general) {
            return Err(format!("{key} cannot be empty; give it a value, or delete it"));
        }
        let Some(listener) = listener else { return Ok(()) };
        let mechanism = dynamic_key(key).and_then(|known| general.strip_suffix(known.key)).unwrap_or_default();
        let names = Mechanism::ALL.map(|it| it.name().to_ascii_lowercase());
        if !mechanism.is_empty() && !names.iter().any(|name| mechanism.strip_suffix('.') == Some(name)) {
            return Err(format!("{key} names no mechanism; choose from {}", names.join(", ")));
        }
        let protocol = self.protocols.iter().find(|(name, _)| name.to_ascii_lowercase() == listener);
        let (kind, applies) = match general.starts_with("ssl.") {
            true => ("TLS", protocol.is_some_and(|(_, protocol)| protocol.has_tls())),
            false => ("SASL", protocol.is_some_and(|(_, protocol)| protocol.has_sasl())),
        };
        applies.then_some(()).ok_or_else(|| format!("{key} names no {kind} listener of this node, in lower case"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::environment::tests::load_in;

    #[test]
    fn only_a_secret_may_refer_to_a_config_provider() {
        let file = "listeners=SSL://:1\nssl.keystore.location=/k\nconfig.providers=env\n\
            config.providers.env.class=org.apache.kafka.common.config.provider.EnvVarConfigProvider";
        let (config, _) = load_in(tempfile::tempdir().unwrap().path(), file, &["A=sesame"]).unwrap();
        let with = |key: &str, value: &str| {
            let dynamic = Overrides::from([(format!("listener.name.ssl.{key}"), value.into())]);
            config.listener_settings(&dynamic).map_err(|error| error.to_string())
        };
        let keystore = with("ssl.keystore.password", "${env:A}").unwrap().tls["SSL"].keystore.clone().unwrap();
        assert_eq!(keystore.password.unwrap().expose(), "sesame");
        assert!(with("ssl.keystore.password", "${env:B}").unwrap_err().contains("cannot resolve"));
        assert!(with("ssl.protocol", "${env:A}").unwrap_err().contains("ssl.protocol=${env:A} (a dynamic setting)"));
    }
}
