//! The CLI's connection settings, from the properties file that Kafka's own tools take.

use std::path::Path;

use super::environment::Environment;
use super::listeners::SecurityProtocol;
use super::report::{ConfigError, Origin};
use super::sasl::SaslLogin;
use super::settings::Settings;
use super::tls::ClientTls;
use super::{properties, providers, read};

#[derive(Clone, Debug, Default)]
pub struct ClientConfig {
    pub bootstrap: Option<String>,
    pub tls: Option<ClientTls>,
    pub login: Option<SaslLogin>,
    /// A TLS or SASL key that is ignored only because `security.protocol` is not set.
    pub ignored_key: Option<String>,
    /// The other keys of the command line that no command supports.
    pub unsupported_keys: Vec<String>,
}

impl ClientConfig {
    /// Such a file is shared with other programs, so unknown keys are ignored.
    pub fn load(file: Option<&Path>, overrides: &[String], environment: Environment) -> Result<Self, ConfigError> {
        let mut settings = Settings::new(None, environment);
        let mut given = properties::parse(&file.map(read).transpose()?.unwrap_or_default())?;
        for argument in overrides {
            given.push(properties::parse_override(argument)?);
        }
        given.into_iter().for_each(|property| _ = settings.set(property));
        providers::resolve(&mut settings)?;
        let protocol = settings.parsed("security.protocol", SecurityProtocol::parse)?;
        let is_for_security = |key: &str| key.starts_with("ssl.") || key.starts_with("sasl.");
        let ignored = settings.unread().find(|given| is_for_security(&given.key) && !given.value.is_empty());
        let ignored_key = ignored.filter(|_| protocol.is_none()).map(|given| given.key.clone());
        let protocol = protocol.unwrap_or(SecurityProtocol::Plaintext);
        Ok(Self {
            bootstrap: settings.take("bootstrap.servers")?.map(|given| given.value),
            tls: protocol.has_tls().then(|| ClientTls::take(&mut settings)).transpose()?,
            login: protocol.has_sasl().then(|| SaslLogin::of_client(&mut settings)).transpose()?,
            ignored_key,
            // Last, after every setting has been taken.
            unsupported_keys: (settings.unread())
                .filter(|given| given.origin == Origin::Override && !is_for_security(&given.key))
                .map(|given| given.key.clone())
                .collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(lines: &[&str]) -> Result<ClientConfig, String> {
        let overrides = Vec::from_iter(lines.iter().map(|line| line.to_string()));
        ClientConfig::load(None, &overrides, Environment::default()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_login_is_written_as_for_java_or_as_for_librdkafka() {
        let jaas = "sasl.jaas.config=a.ScramLoginModule required username=\"ann\" password=\"sesame\";";
        for lines in [&[jaas][..], &["sasl.username=ann", "sasl.password=sesame"]] {
            let usual = ["security.protocol=sasl_plaintext", "sasl.mechanism=SCRAM-SHA-512"];
            let login = load(&[&usual, lines].concat()).unwrap().login.unwrap().password().unwrap().clone();
            assert_eq!((&*login.user, login.password.expose()), ("ann", "sesame"));
        }
    }

    #[test]
    fn keys_that_the_protocol_does_not_use_are_ignored() {
        let mut lines = vec!["ssl.truststore.location=ca.pem", "sasl.kerberos.service.name=kafka"];
        assert_eq!(load(&lines).unwrap().ignored_key.as_deref(), Some("ssl.truststore.location"));
        lines.push("security.protocol=PLAINTEXT");
        let config = load(&lines).unwrap();
        assert!(config.tls.is_none() && config.login.is_none() && config.ignored_key.is_none());
    }

    #[test]
    fn a_property_on_the_command_line_that_has_no_effect_is_named() {
        let config = load(&["bootstrap.servers=a", "isolation.level=read_committed", "parse.headers=true"]).unwrap();
        assert_eq!(config.unsupported_keys, ["isolation.level", "parse.headers"]);
    }

    #[test]
    fn a_login_may_come_from_a_jaas_file_and_a_value_from_a_provider() {
        let dir = tempfile::tempdir().unwrap();
        let (path, module) = (dir.path().join("jaas"), "org.apache.kafka.common.security.plain.PlainLoginModule");
        std::fs::write(&path, format!("KafkaClient {{ {module} required username=ann password=sesame; }};")).unwrap();
        let options = format!("-Djava.security.auth.login.config={}", path.display());
        let environment = Environment::new([("KAFKA_OPTS".into(), options), ("HOW".into(), "PLAIN".into())], "");
        let lines = [
            "security.protocol=SASL_PLAINTEXT",
            "sasl.mechanism=${env:HOW}",
            "config.providers=env",
            "config.providers.env.class=org.apache.kafka.common.config.provider.EnvVarConfigProvider",
        ];
        let login = ClientConfig::load(None, &lines.map(Into::into), environment)
            .unwrap()
            .login
            .unwrap()
            .password()
            .unwrap()
            .clone();
        assert_eq!((&*login.user, login.password.expose()), ("ann", "sesame"));
    }
}
