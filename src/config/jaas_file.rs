//! The JAAS file that `java.security.auth.login.config` names, as a setting or in `KAFKA_OPTS`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::environment::Environment;
use super::jaas::{self, JaasEntry};
use super::properties;
use super::report::ConfigError;
use super::secret::Secret;
use super::settings::Settings;

pub const KEY: &str = "java.security.auth.login.config";

pub struct JaasFile {
    path: PathBuf,
    sections: BTreeMap<String, Vec<JaasEntry>>,
    environment: Environment,
}

impl JaasFile {
    pub fn read(settings: &mut Settings) -> Result<Option<Self>, ConfigError> {
        let in_options = settings.environment.system_property(KEY).map(Into::into);
        let Some(name): Option<String> = settings.take(KEY)?.map(|it| it.value).or(in_options) else { return Ok(None) };
        // Java also takes a URL, and a second equals sign.
        let name = name.trim_start_matches(['=', '"', '\'']);
        let path = PathBuf::from(name.strip_prefix("file:").unwrap_or(name));
        let sections = properties::read_text(&path).and_then(|it| jaas::parse_file(&it).map_err(std::io::Error::other));
        let sections = sections.map_err(|cause| ConfigError::Unreadable { path: path.clone(), cause })?;
        Ok(Some(Self { path, sections, environment: settings.environment.clone() }))
    }

    /// The options of a login module, in the first of the `sections` that the file has. If the module occurs twice, an
    /// option's first value applies.
    pub fn options(&self, sections: &[&str], module: &str) -> Result<Option<BTreeMap<String, Secret>>, ConfigError> {
        let entries = sections.iter().find_map(|&name| self.sections.get(name)).into_iter().flatten();
        let entries = Vec::from_iter(entries.filter(|entry| entry.module == module));
        let options = entries.iter().rev().flat_map(|entry| &entry.options);
        let options = options.map(|(name, value)| Ok((name.clone(), self.expand(name, value.expose())?)));
        (!entries.is_empty()).then(|| options.collect()).transpose()
    }

    /// In a file, Java replaces `${name}` by a system property.
    fn expand(&self, option: &str, mut text: &str) -> Result<Secret, ConfigError> {
        let unset = || {
            let problem = format!("the option {option} refers to a system property that KAFKA_OPTS does not set");
            ConfigError::Unreadable { path: self.path.clone(), cause: std::io::Error::other(problem) }
        };
        let mut value = String::new();
        while let Some((before, (name, rest))) = text.split_once("${").and_then(|(a, b)| Some((a, b.split_once('}')?)))
        {
            value.extend([before, self.environment.system_property(name).ok_or_else(unset)?]);
            text = rest;
        }
        Ok(Secret::new(value + text))
    }
}

#[cfg(test)]
mod tests {
    use crate::config::environment::tests::load_in;

    const FILE: &str = r#"
        // Each listener has the first section that fits it.
        KafkaServer {
            org.apache.kafka.common.security.scram.ScramLoginModule required username="node" password="${secret}";
            org.apache.kafka.common.security.plain.PlainLoginModule required
                user_ann="a" /* user_bob="b" */;
        };
        out.KafkaServer{org.apache.kafka.common.security.plain.PlainLoginModule required user_cy=c;};
        Client { com.sun.security.auth.module.Krb5LoginModule required keyTab="${user.home}/keytab"; };
    "#;
    const LISTENERS: &str = "listeners=IN://a:1,OUT://a:2\nsasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512\n\
        listener.security.protocol.map=IN:SASL_PLAINTEXT,OUT:SASL_PLAINTEXT\n\
        sasl.mechanism.inter.broker.protocol=SCRAM-SHA-512\n";
    const OPTIONS: &str = "KAFKA_OPTS=-Xmx1g -Djava.security.auth.login.config=<dir>/jaas -Dsecret=sesame";

    /// The PLAIN users of the two listeners, and the node's own password.
    fn load(jaas: &str, settings: &str, options: &str) -> Result<[String; 3], String> {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("jaas"), jaas).unwrap();
        let sasl = load_in(dir.path(), &format!("{LISTENERS}{settings}"), &[options])?.0.sasl;
        let users = |name: &str| String::from_iter(sasl.served[name].plain_users.keys().cloned());
        Ok([
            users("IN"),
            users("OUT"),
            sasl.logins.get("IN").map_or("", |it| it.password().unwrap().password.expose()).into(),
        ])
    }

    #[test]
    fn a_listeners_setting_wins_over_its_section_and_that_over_the_general_one() {
        assert_eq!(load(FILE, "", OPTIONS).unwrap(), ["ann", "cy", "sesame"]);
        let own = "listener.name.out.plain.sasl.jaas.config=\
            org.apache.kafka.common.security.plain.PlainLoginModule required user_di=d;";
        assert_eq!(load(FILE, own, OPTIONS).unwrap(), ["ann", "di", "sesame"]);
    }

    #[test]
    fn a_setting_can_name_the_file_which_may_come_from_windows() {
        let saved = format!("\u{feff}{}", FILE.replace('\n', "\r\n"));
        let loaded = load(&saved, "java.security.auth.login.config=file:<dir>/jaas", "KAFKA_OPTS=-Dsecret=s");
        assert_eq!(loaded.unwrap(), ["ann", "cy", "s"]);
    }

    #[test]
    fn a_file_that_no_listener_needs_is_not_read() {
        let settings = "listeners=SASL_PLAINTEXT://a:1\nsasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512\n\
            listener.name.sasl_plaintext.plain.sasl.jaas.config=\
            org.apache.kafka.common.security.plain.PlainLoginModule required user_di=d;";
        load_in(tempfile::tempdir().unwrap().path(), settings, &[OPTIONS]).unwrap();
    }

    #[test]
    fn a_bad_file_is_named_without_its_secrets() {
        for (jaas, cause) in [
            ("KafkaServer { M required p=\"sesame\" };", "in the section KafkaServer"),
            ("KafkaServer { M required p=\"sesame\"; }", "expected sections"),
            ("KafkaServer { M required p=\"sesame; };\n", "a quote is not closed"),
            ("A { M required; }; A { M required; };", "two sections are named A"),
            ("Other { M required; };", "PLAIN needs its users"),
            (&FILE.replace("=c;", "=\"${sesame}\";"), "the option user_cy refers to a system property"),
        ] {
            let error = load(jaas, "", OPTIONS).unwrap_err();
            assert!(error.contains(cause) && !error.contains("sesame"), "{jaas}: {error}");
        }
    }
}
