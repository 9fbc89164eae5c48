//! The CLI's connection settings, from the properties file that Kafka's own tools take.

use std::path::Path;

use super::listeners::SecurityProtocol;
use super::report::ConfigError;
use super::sasl::Login;
use super::settings::Settings;
use super::tls::ClientTls;
use super::{properties, read};

#[derive(Clone, Debug, Default)]
pub struct ClientConfig {
    pub bootstrap: Option<String>,
    pub tls: Option<ClientTls>,
    pub login: Option<Login>,
}

impl ClientConfig {
    /// Such a file is shared with other programs, so unknown keys are ignored.
    pub fn load(file: Option<&Path>, overrides: &[String]) -> Result<Self, ConfigError> {
        let mut settings = Settings::default();
        let mut given = properties::parse(&file.map(read).transpose()?.unwrap_or_default())?;
        for argument in overrides {
            given.push(properties::parse_override(argument)?);
        }
        given.into_iter().for_each(|property| _ = settings.set(property));
        let chosen = settings.take_or("security.protocol", "PLAINTEXT")?;
        let protocol = chosen.parse(SecurityProtocol::parse)?;
        let stray = |prefix| settings.unread().find(|given| given.key.starts_with(prefix) && !given.value.is_empty());
        // A user who sets a truststore or a password does not mean to connect without it.
        for (prefix, is_used, needed) in
            [("ssl.", protocol.has_tls(), "SSL"), ("sasl.", protocol.has_sasl(), "SASL_PLAINTEXT")]
        {
            if let Some(given) = stray(prefix).filter(|_| !is_used) {
                return Err(chosen.refuse(format!("{} has no effect without {needed} or SASL_SSL", given.key)));
            }
        }
        Ok(Self {
            bootstrap: settings.take("bootstrap.servers")?.map(|given| given.value),
            tls: protocol.has_tls().then(|| ClientTls::take(&mut settings)).transpose()?,
            login: protocol.has_sasl().then(|| Login::of_client(&mut settings)).transpose()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(lines: &[&str]) -> Result<ClientConfig, String> {
        let overrides = Vec::from_iter(lines.iter().map(|line| line.to_string()));
        ClientConfig::load(None, &overrides).map_err(|error| error.to_string())
    }

    #[test]
    fn a_login_is_written_as_for_java_or_as_for_librdkafka() {
        let jaas = "sasl.jaas.config=a.ScramLoginModule required username=\"ann\" password=\"sesame\";";
        for lines in [&[jaas][..], &["sasl.username=ann", "sasl.password=sesame"]] {
            let usual = ["security.protocol=sasl_plaintext", "sasl.mechanism=SCRAM-SHA-512"];
            let login = load(&[&usual, lines].concat()).unwrap().login.unwrap();
            assert_eq!((&*login.user, login.password.expose()), ("ann", "sesame"));
        }
    }

    #[test]
    fn a_secret_without_its_protocol_is_refused_and_not_shown() {
        let error = load(&["sasl.password=sesame"]).unwrap_err();
        assert!(error.contains("sasl.password has no effect") && !error.contains("sesame"), "{error}");
        let error = load(&["security.protocol=SASL_PLAINTEXT", "ssl.truststore.location=ca.pem"]).unwrap_err();
        assert!(error.contains("ssl.truststore.location has no effect"), "{error}");
    }
}
