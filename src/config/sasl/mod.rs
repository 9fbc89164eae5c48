//! The `sasl.*` settings: what each listener accepts, and how this node authenticates to others.

mod initial_users;
mod kerberos;
mod login;
mod oauth;
mod scope;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

pub use self::initial_users::InitialUser;
use self::initial_users::parse_initial_users;
pub use self::kerberos::{KerberosCredentials, KerberosListener, KerberosLogin, Keytab};
pub use self::login::{Login, SaslLogin};
pub use self::oauth::{ClaimRules, OAuthEndpoint, OAuthListener, OAuthSource, TokenSource};
use self::scope::Scope;
use super::jaas_file;
use super::listeners::Listeners;
use super::properties::Property;
use super::report::{ConfigError, Origin};
use super::secret::Secret;
use super::settings::{INT_MAX, Settings, items, number};

/// Kafka's bounds.
pub const SCRAM_ITERATIONS: RangeInclusive<u32> = 4096..=16_384;
/// The limit on a frame before authentication, if the listener takes only passwords.
pub const SASL_FRAME_BYTES_MAX: usize = 8 << 10;
/// Its default and its highest value with GSSAPI or OAUTHBEARER. Active Directory's tickets, which list the user's
/// groups, have up to 64 KiB.
const TICKET_FRAME_BYTES: (usize, usize) = (128 << 10, 512 << 10);

const ENABLED: &str = "sasl.enabled.mechanisms";
const JAAS: &str = "sasl.jaas.config";
const REAUTH: &str = "connections.max.reauth.ms";
const RECEIVE_SIZE: &str = "sasl.server.max.receive.size";
const BETWEEN_BROKERS: &str = "sasl.mechanism.inter.broker.protocol";
const TO_CONTROLLERS: &str = "sasl.mechanism.controller.protocol";
/// Kafka's default wherever no mechanism is set.
const KAFKAS_DEFAULT: &str = "GSSAPI";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Mechanism {
    Plain,
    ScramSha256,
    ScramSha512,
    Gssapi,
    OAuthBearer,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SaslConfig {
    /// The SASL listeners that this node serves, by name.
    pub served: BTreeMap<String, SaslListener>,
    /// The node's credentials for the listeners that it connects to. A standalone node may lack them.
    pub logins: BTreeMap<String, SaslLogin>,
    pub initial_users: Vec<InitialUser>,
    pub failure_delay: Duration,
    pub delegation_tokens: DelegationTokenConfig,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SaslListener {
    /// Each with its session lifetime, or `None` for unlimited.
    pub mechanisms: BTreeMap<Mechanism, Option<Duration>>,
    pub plain_users: BTreeMap<String, Secret>,
    /// These two are set if and only if their mechanism is enabled.
    pub kerberos: Option<KerberosListener>,
    pub oauth: Option<OAuthListener>,
    pub frame_bytes_max: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DelegationTokenConfig {
    /// Without it there are no tokens.
    pub secret_key: Option<Secret>,
    pub max_lifetime: Duration,
    /// How long a token lasts unless it is renewed.
    pub renewal_period: Duration,
    /// How long an expired token is still known.
    pub expiry_check_interval: Duration,
}

impl Mechanism {
    pub const ALL: [Self; 5] = [Self::Plain, Self::ScramSha256, Self::ScramSha512, Self::Gssapi, Self::OAuthBearer];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
            Self::Gssapi => "GSSAPI",
            Self::OAuthBearer => "OAUTHBEARER",
        }
    }

    fn is_scram(self) -> bool {
        matches!(self, Self::ScramSha256 | Self::ScramSha512)
    }

    fn parse(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|mechanism| mechanism.name().eq_ignore_ascii_case(text));
        found.ok_or_else(|| format!("ringmill lacks {text}; choose from {}", Self::ALL.map(Self::name).join(", ")))
    }

    fn module(self) -> &'static str {
        match self {
            Self::Plain => "org.apache.kafka.common.security.plain.PlainLoginModule",
            Self::ScramSha256 | Self::ScramSha512 => "org.apache.kafka.common.security.scram.ScramLoginModule",
            Self::Gssapi => "com.sun.security.auth.module.Krb5LoginModule",
            Self::OAuthBearer => "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule",
        }
    }

    /// Its settings, besides those that every mechanism has.
    fn keys(self) -> &'static [&'static str] {
        match self {
            Self::Gssapi => &kerberos::KEYS,
            Self::OAuthBearer => &oauth::KEYS,
            _ => &[],
        }
    }
}

impl fmt::Display for Mechanism {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl SaslConfig {
    pub(super) fn take(
        settings: &mut Settings,
        listeners: &Listeners,
        is_standalone: bool,
    ) -> Result<Self, ConfigError> {
        let delay = settings.number("connection.failed.authentication.delay.ms", 0..=INT_MAX)?.unwrap_or(100);
        let mut config = Self {
            initial_users: settings.parsed("sasl.scram.initial.users", parse_initial_users)?.unwrap_or_default(),
            failure_delay: Duration::from_millis(delay),
            delegation_tokens: DelegationTokenConfig::take(settings)?,
            ..Self::default()
        };
        let general = [ENABLED, JAAS, jaas_file::KEY, REAUTH, RECEIVE_SIZE, BETWEEN_BROKERS, TO_CONTROLLERS];
        for key in general.into_iter().chain(Mechanism::ALL.into_iter().flat_map(Mechanism::keys).copied()) {
            settings.take(key)?;
        }
        for (listener, _) in listeners.declared.iter().filter(|(_, protocol)| protocol.has_sasl()) {
            mark_as_read(settings, listener)?;
            if listeners.serves(listener) {
                config.served.insert(listener.clone(), SaslListener::take(settings, listener)?);
            }
            if listeners.connects_to(listener) {
                let is_for_controllers = listeners.outbound_controller.as_ref() == Some(listener);
                let key = if is_for_controllers { TO_CONTROLLERS } else { BETWEEN_BROKERS };
                match take_login(settings, listener, key, config.served.get(listener)) {
                    Ok(login) => _ = config.logins.insert(listener.clone(), login),
                    Err(_)
                        if is_standalone
                            && settings.take(key)?.is_none_or(|it| Mechanism::parse(&it.value).is_ok()) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(config)
    }

    /// Whether a listener accepts the mechanism, or this node logs in with it.
    pub(super) fn uses(&self, mechanism: Mechanism) -> bool {
        self.served.values().any(|listener| listener.mechanisms.contains_key(&mechanism))
            || self.logins.values().any(|login| login.mechanism() == mechanism)
    }
}

impl DelegationTokenConfig {
    fn take(settings: &mut Settings) -> Result<Self, ConfigError> {
        let secret_key = settings.take("delegation.token.secret.key")?.map(|given| Secret::new(given.value));
        let mut millis =
            |key, default| Ok(Duration::from_millis(settings.number(key, 1..=i64::MAX)?.unwrap_or(default)));
        Ok::<_, ConfigError>(Self {
            secret_key,
            max_lifetime: millis("delegation.token.max.lifetime.ms", 604_800_000)?,
            renewal_period: millis("delegation.token.expiry.time.ms", 86_400_000)?,
            expiry_check_interval: millis("delegation.token.expiry.check.interval.ms", 3_600_000)?,
        })
    }
}

/// Brokers and controllers often share a file, so it may configure listeners that only other nodes have.
fn mark_as_read(settings: &mut Settings, listener: &str) -> Result<(), ConfigError> {
    for key in [ENABLED, RECEIVE_SIZE] {
        settings.take_for_listener(listener, key)?;
    }
    for mechanism in Mechanism::ALL {
        let mut scope = Scope { settings, listener: Some(listener), mechanism };
        [JAAS, REAUTH].iter().chain(mechanism.keys()).try_for_each(|key| scope.take(key).map(drop))?;
    }
    // Without the prefix, a class is also for the other mechanisms, which refuse it.
    let mut classes = oauth::CLASS_KEYS.iter().map(|key| format!("oauthbearer.{key}"));
    classes.try_for_each(|key| settings.take_for_listener(listener, &key).map(drop))
}

fn or_default(settings: &mut Settings, listener: &str, key: &str) -> Result<Property, ConfigError> {
    let default = || Property { key: key.into(), value: KAFKAS_DEFAULT.into(), origin: Origin::Default };
    Ok(settings.take_for_listener(listener, key)?.unwrap_or_else(default))
}

impl SaslListener {
    fn take(settings: &mut Settings, listener: &str) -> Result<Self, ConfigError> {
        let (enabled, mut served) = (or_default(settings, listener, ENABLED)?, Self::default());
        for mechanism in enabled.parse(|text| items(text).map(Mechanism::parse).collect::<Result<Vec<_>, _>>())? {
            let scope = &mut Scope { settings, listener: Some(listener), mechanism };
            let millis = scope.parsed(REAUTH, |text| number(text, 0..=i64::MAX))?;
            served.mechanisms.insert(mechanism, millis.filter(|&millis| millis > 0).map(Duration::from_millis));
            match mechanism {
                Mechanism::Plain => {
                    let missing = format!("PLAIN needs its users in {}, or in a JAAS file", scope.jaas_key());
                    let options = scope.options()?.ok_or_else(|| enabled.refuse(missing))?;
                    served.plain_users = options.prefixed("user_").map(|(name, it)| (name, it.clone())).collect();
                }
                Mechanism::ScramSha256 | Mechanism::ScramSha512 => scope.check_options(listener)?,
                Mechanism::Gssapi => served.kerberos = Some(KerberosListener::take(scope, &enabled)?),
                Mechanism::OAuthBearer => served.oauth = Some(OAuthListener::take(scope, &enabled)?),
            }
        }
        if served.mechanisms.is_empty() {
            return Err(enabled.refuse("expected at least one mechanism"));
        }
        let size =
            settings.take_for_listener(listener, RECEIVE_SIZE)?.map(|it| it.parse(|text| number(text, 1..=INT_MAX)));
        let has_tickets = served.kerberos.is_some() || served.oauth.is_some();
        let (default, most) =
            if has_tickets { TICKET_FRAME_BYTES } else { (SASL_FRAME_BYTES_MAX, SASL_FRAME_BYTES_MAX) };
        Ok(Self { frame_bytes_max: size.transpose()?.unwrap_or(default).min(most), ..served })
    }
}

/// `key` is the setting that names the mechanism.
fn take_login(
    settings: &mut Settings,
    listener: &str,
    key: &str,
    served: Option<&SaslListener>,
) -> Result<SaslLogin, ConfigError> {
    let chosen = or_default(settings, listener, key)?;
    let mechanism = chosen.parse(Mechanism::parse)?;
    if served.is_some_and(|served| !served.mechanisms.contains_key(&mechanism)) {
        return Err(chosen.refuse(format!("it is not in {ENABLED} of the listener {listener}")));
    }
    SaslLogin::take(&mut Scope { settings, listener: Some(listener), mechanism }, &chosen)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    const PLAIN: &str = "listener.name.sasl_plaintext.plain.sasl.jaas.config=\
        org.apache.kafka.common.security.plain.PlainLoginModule required user_alice=\"sesame\";";
    const WITH_OTHERS: &str = "process.roles=broker\ncontroller.listener.names=C\ncontroller.quorum.voters=2@b:1\n\
        listener.security.protocol.map=C:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT";

    fn load(lines: &[&str]) -> Result<SaslConfig, String> {
        let file = format!("listeners=SASL_PLAINTEXT://a:1\n{}", lines.join("\n"));
        Config::parse(Some(file.as_bytes()), None, &[])
            .map(|(config, _)| config.sasl)
            .map_err(|error| error.to_string())
    }

    #[test]
    fn the_most_specific_key_wins() {
        let config = load(&[
            "sasl.enabled.mechanisms=GSSAPI",
            "sasl.kerberos.service.name=kafka",
            "listener.name.sasl_plaintext.sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512",
            "connections.max.reauth.ms=5000",
            "listener.name.sasl_plaintext.plain.connections.max.reauth.ms=0",
            "sasl.scram.initial.users=SCRAM-SHA-512=[name=a,password=\"sesame,]\"], \
             SCRAM-SHA-256=[iterations=8192,name=b,password=c]",
            PLAIN,
        ])
        .unwrap();
        let listener = &config.served["SASL_PLAINTEXT"];
        let lifetimes = [(Mechanism::Plain, None), (Mechanism::ScramSha512, Some(Duration::from_secs(5)))];
        assert_eq!(listener.mechanisms, lifetimes.into());
        assert_eq!(listener.plain_users["alice"].expose(), "sesame");
        let initial =
            config.initial_users.iter().map(|it| (&*it.login.user, it.login.password.expose(), it.iterations));
        assert_eq!(Vec::from_iter(initial), [("a", "sesame,]", 4096), ("b", "c", 8192)]);
        assert!(!format!("{config:?}").contains("sesame"));
    }

    const OAUTH: &str = "sasl.enabled.mechanisms=OAUTHBEARER\nsasl.oauthbearer.jwks.endpoint.url=https://idp/keys";
    const EXPECTED: &str = "sasl.oauthbearer.expected.audience=a, b\nsasl.oauthbearer.expected.issuer=idp";
    const OF_OAUTH: &str = "listener.name.sasl_plaintext.oauthbearer.";

    #[test]
    fn oauth_checks_signature_audience_and_issuer_unless_each_is_waived_by_name() {
        let oauth = |lines: &[&str]| load(lines).map(|mut it| it.served.pop_first().unwrap().1.oauth.unwrap());
        let own = format!("{OF_OAUTH}sasl.oauthbearer.expected.issuer=own");
        let OAuthListener { keys, claims } = oauth(&[OAUTH, EXPECTED, &own]).unwrap();
        assert!(keys.is_some() && claims.audiences == ["a", "b"] && claims.issuer.as_deref() == Some("own"));

        let any_audience = "sasl.oauthbearer.allow.unverified.audience=true";
        assert!(oauth(&[OAUTH]).unwrap_err().contains("needs sasl.oauthbearer.expected.audience"));
        assert!(oauth(&[OAUTH, any_audience]).unwrap_err().contains("needs sasl.oauthbearer.expected.issuer"));
        let handler = |class| format!("{OF_OAUTH}sasl.server.callback.handler.class={class}");
        assert!(oauth(&[OAUTH, EXPECTED, &handler("io.strimzi.Handler")]).unwrap_err().contains("no Java classes"));
        let unsecured = "org.apache.kafka.common.security.oauthbearer.internals.unsecured.\
                         OAuthBearerUnsecuredValidatorCallbackHandler";
        assert_eq!(oauth(&[OAUTH, &handler(unsecured)]).unwrap().keys, None);
        assert!(oauth(&[OAUTH, EXPECTED, "sasl.oauthbearer.sub.claim.nme=email"]).unwrap_err().contains("claim.nme"));
    }

    #[test]
    fn a_node_accepts_tickets_and_logs_in_with_the_same_keytab() {
        let jaas = "listener.name.sasl_plaintext.gssapi.sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule \
                    required useKeyTab=true storeKey=true keyTab=\"/k\" principal=\"broker/a@REALM\";";
        let config = load(&[jaas, WITH_OTHERS, "sasl.kerberos.kinit.cmd=/bin/kinit"]).unwrap();
        let (served, keytab) =
            (&config.served["SASL_PLAINTEXT"], Keytab { principal: "broker/a@REALM".into(), path: "/k".into() });
        assert_eq!((&served.kerberos.as_ref().unwrap().keytab, served.frame_bytes_max), (&keytab, 128 << 10));
        let login = KerberosLogin { service_name: "broker".into(), credentials: KerberosCredentials::Keytab(keytab) };
        assert_eq!(config.logins["SASL_PLAINTEXT"], SaslLogin::Kerberos(login));
    }

    #[test]
    fn missing_settings_fail_startup_without_showing_secrets() {
        let (plain, between) = ("sasl.enabled.mechanisms=PLAIN", "sasl.mechanism.inter.broker.protocol=PLAIN");
        for (lines, cause) in [
            (&[][..], "sasl.enabled.mechanisms=GSSAPI (by default): GSSAPI needs a keyTab and a principal"),
            (&["sasl.enabled.mechanisms=PLAIN,OAUTHBEARER", PLAIN], "needs sasl.oauthbearer.jwks.endpoint.url"),
            (&[plain], "needs its users in listener.name.sasl_plaintext.plain.sasl.jaas.config"),
            (&[plain, &PLAIN.replace("org.apache", "com.example")], "expected the module"),
            (&[plain, PLAIN.trim_end_matches(';')], "semicolon"),
            (&[plain, PLAIN, "sasl.server.callback.handler.class=sesame"], "does not implement"),
            (&[plain, PLAIN, "sasl.mechanism.inter.broker.protocol=NTLM"], "lacks NTLM"),
            (&[plain, PLAIN, WITH_OTHERS], "sasl.mechanism.inter.broker.protocol=GSSAPI (by default)"),
            (&[plain, PLAIN, WITH_OTHERS, between], "needs a username and a password"),
            (&["sasl.enabled.mechanisms=SCRAM-SHA-256", WITH_OTHERS, between], "not in sasl.enabled.mechanisms"),
            (&["sasl.scram.initial.users=SCRAM-SHA-256=[name=a,password=sesame,iterations=1]"], "expected entry 1"),
        ] {
            let error = load(lines).unwrap_err();
            assert!(error.contains(cause) && !error.contains("sesame"), "{lines:?}: {error}");
        }
    }
}
