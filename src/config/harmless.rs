//! Recognises unread keys that cannot matter, however much they look like keys about security or data.

use std::collections::BTreeMap;

use super::listeners::SecurityProtocol;
use super::properties::Property;
use super::sasl::{Mechanism, SaslConfig};

/// Settings of clients and of earlier releases, and one that many examples copy and that never existed. Kafka 4's
/// broker ignores them too.
const NOT_OF_BROKERS: [&str; 11] = [
    "log.cleanup.interval.mins",
    "offsets.topic.retention.minutes",
    "replica.lag.max.messages",
    "sasl.mechanism",
    "sasl.mechanisms",
    "sasl.password",
    "sasl.username",
    "security.protocol",
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.enabled.mechanisms",
];

/// Prefixes of the keys that only one mechanism reads.
const OF_ONE_MECHANISM: [(&str, Mechanism); 4] = [
    ("gssapi.", Mechanism::Gssapi),
    ("sasl.kerberos.", Mechanism::Gssapi),
    ("oauthbearer.", Mechanism::OAuthBearer),
    ("sasl.oauthbearer.", Mechanism::OAuthBearer),
];

/// Parts of the keys that tune how Java gets and renews tickets, tokens and keys, or that name a claim which decides
/// nothing in Kafka either.
const LOGIN_TUNING: [&str; 10] = [
    "sasl.kerberos.kinit.cmd",
    "sasl.kerberos.min.time.before.relogin",
    "sasl.kerberos.ticket.renew.",
    "sasl.login.connect.",
    "sasl.login.read.",
    "sasl.login.refresh.",
    "sasl.login.retry.",
    "sasl.oauthbearer.header.urlencode",
    "sasl.oauthbearer.jwks.endpoint.retry.",
    "sasl.oauthbearer.scope.claim.name",
];

/// What Kafka uses if the key is not set, after `org.apache.kafka.common.security.`.
const DEFAULT_CLASSES: [(&str, &str); 8] = [
    ("principal.builder.class", "authenticator.DefaultKafkaPrincipalBuilder"),
    ("sasl.client.callback.handler.class", "authenticator.SaslClientCallbackHandler"),
    ("sasl.login.callback.handler.class", "authenticator.AbstractLogin$DefaultLoginCallbackHandler"),
    ("sasl.login.class", "authenticator.DefaultLogin"),
    ("sasl.server.callback.handler.class", "authenticator.SaslServerCallbackHandler"),
    ("sasl.server.callback.handler.class", "plain.internals.PlainServerCallbackHandler"),
    ("sasl.server.callback.handler.class", "scram.internals.ScramServerCallbackHandler"),
    ("ssl.engine.factory.class", "ssl.DefaultSslEngineFactory"),
];

/// Whether the value is the class that Kafka uses by default, whatever listener or mechanism the key begins with.
pub fn is_default_class(Property { key, value, .. }: &Property) -> bool {
    let class = value.strip_prefix("org.apache.kafka.common.security.");
    DEFAULT_CLASSES.iter().any(|(ending, default)| key.ends_with(ending) && class == Some(default))
        || key.ends_with("ssl.provider") && value == "SunJSSE"
}

/// What the node uses, and so which keys could apply to it.
pub struct InUse<'a> {
    /// The listeners that the node serves or connects to.
    pub protocols: &'a BTreeMap<String, SecurityProtocol>,
    pub sasl: &'a SaslConfig,
    /// Whether the settings are for KRaft. With a ZooKeeper broker's, each node would become a cluster of its own.
    pub has_quorum: bool,
}

impl InUse<'_> {
    /// `listener` is the name in the key's `listener.name.` prefix, and `general` the rest of the key.
    pub fn cannot_matter(&self, listener: Option<&str>, general: &str) -> bool {
        let is_of = |family: &str| general.starts_with(family) || general.contains(&format!(".{family}"));
        NOT_OF_BROKERS.contains(&general)
            || OF_ONE_MECHANISM.iter().any(|&(prefix, it)| general.starts_with(prefix) && !self.sasl.uses(it))
            || LOGIN_TUNING.iter().any(|part| general.contains(part))
            || self.ignores_zookeeper(general)
            // Whoever demands certificates on a listener without TLS believes that it is protected.
            || is_of("ssl.") && !general.ends_with("ssl.client.auth") && !self.has(listener, SecurityProtocol::has_tls)
            || is_of("sasl.") && !self.has(listener, SecurityProtocol::has_sasl)
    }

    fn ignores_zookeeper(&self, key: &str) -> bool {
        match key {
            "zookeeper.connect" => self.has_quorum,
            "zookeeper.metadata.migration.enable" => false,
            _ => key.starts_with("zookeeper."),
        }
    }

    /// Whether a TLS or SASL key begins with a listener's name, without `listener.name.`.
    pub fn lacks_listener_prefix(&self, key: &str) -> bool {
        key.split_once('.').is_some_and(|(name, _)| self.protocols.contains_key(&name.to_ascii_uppercase()))
            && (key.contains(".ssl.") || key.contains(".sasl."))
    }

    /// A name that is not in use may be a misspelling of any listener's. In a variable, `IN_SSL` with one underscore
    /// becomes `in.ssl`, so `in` may stand for that listener too.
    fn has(&self, listener: Option<&str>, feature: fn(SecurityProtocol) -> bool) -> bool {
        let named = listener.map(str::to_ascii_uppercase).filter(|name| self.protocols.contains_key(name));
        let may_be =
            |other: &str| named.as_ref().is_none_or(|name| other == name || other.starts_with(&format!("{name}_")));
        self.protocols.iter().any(|(other, &protocol)| may_be(other) && feature(protocol))
    }
}

#[cfg(test)]
mod tests {
    use crate::config::{Config, ConfigError, Notice};

    const SECURED: &str = "listeners=IN://:1,OUT://:2\nlistener.security.protocol.map=IN:PLAINTEXT,OUT:SASL_SSL\n\
        ssl.keystore.location=/k\nsasl.enabled.mechanisms=SCRAM-SHA-256\nprocess.roles=broker,controller\n";

    fn notices(file: &str, line: &str) -> Result<Vec<Notice>, ConfigError> {
        Config::parse(Some(format!("{file}{line}").as_bytes()), None, &[]).map(|(_, notices)| notices)
    }

    #[test]
    fn a_key_that_cannot_matter_is_only_reported() {
        for (file, key) in [
            (SECURED, "zookeeper.connect"),
            ("controller.quorum.voters=1@a:1\n", "zookeeper.connect"),
            (SECURED, "zookeeper.ssl.keystore.password"),
            (SECURED, "confluent.metrics.reporter.ssl.truststore.location"),
            (SECURED, "cruise.control.metrics.reporter.sasl.jaas.config"),
            (SECURED, "opa.authorizer.ssl.keystore.password"),
            (SECURED, "listener.name.in.ssl.keystore.location"),
            (SECURED, "listener.name.in.plain.sasl.jaas.config"),
            (SECURED, "listener.name.out.gssapi.sasl.login.class"),
            (SECURED, "sasl.oauthbearer.assertion.file"),
            (SECURED, "security.protocol"),
            (SECURED, "sasl.mechanism"),
            (SECURED, "sasl.login.refresh.window.factor"),
            ("", "ssl.engine.factory.class"),
            ("", "sasl.server.callback.handler.class"),
        ] {
            let found = notices(file, &format!("{key}=sesame")).unwrap_or_else(|error| panic!("{error}"));
            let [notice] = &found[..] else { panic!("{key}: {found:?}") };
            assert!(notice.to_string().contains(key) && !notice.to_string().contains("sesame"), "{notice}");
        }
    }

    #[test]
    fn kafkas_default_class_is_accepted_and_another_is_not() {
        for (key, class) in [
            ("principal.builder.class", "authenticator.DefaultKafkaPrincipalBuilder"),
            ("listener.name.out.ssl.engine.factory.class", "ssl.DefaultSslEngineFactory"),
            (
                "listener.name.out.scram-sha-256.sasl.server.callback.handler.class",
                "scram.internals.ScramServerCallbackHandler",
            ),
        ] {
            assert_eq!(notices(SECURED, &format!("{key}=org.apache.kafka.common.security.{class}")).unwrap(), []);
            assert!(notices(SECURED, &format!("{key}=com.example.{class}")).is_err(), "{key}");
        }
    }

    #[test]
    fn a_key_that_could_matter_still_fails_startup() {
        let similar = "listeners=IN://:1,IN_SSL://:2\nlistener.security.protocol.map=IN:PLAINTEXT,IN_SSL:SSL\n\
            ssl.keystore.location=/k\n";
        for (file, line) in [
            ("", "zookeeper.connect=a:2181"),
            (SECURED, "zookeeper.metadata.migration.enable=true"),
            (SECURED, "ssl.keystore.pasword=a"),
            (SECURED, "listener.name.in.ssl.client.auth=required"),
            (SECURED, "listener.name.uot.ssl.truststore.location=/t"),
            (SECURED, "listener.name.OUT.ssl.truststore.location=/t"),
            (SECURED, "listeners.name.out.ssl.truststore.location=/t"),
            (SECURED, "kafka.ssl.client.auth=required"),
            (SECURED, "out.ssl.truststore.location=/t"),
            ("", "listeners.name.plaintext.ssl.client.auth=required"),
            (similar, "listener.name.in.ssl.ssl.client.auth=required"),
            (similar, "listener.name.in.ssl.ssl.truststore.location=/t"),
            (SECURED, "delegation.token.master.key=a"),
        ] {
            assert!(
                notices(file, line).unwrap_err().to_string().starts_with(line.split('=').next().unwrap()),
                "{line}"
            );
        }
    }
}
