//! The `sasl.*` settings: what each listener accepts, and how this node authenticates to others.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::jaas::JaasEntry;
use super::jaas_file::{self, JaasFile};
use super::listeners::Listeners;
use super::properties::Property;
use super::report::{ConfigError, Origin};
use super::secret::Secret;
use super::settings::{INT_MAX, Settings, items, number};

/// Kafka's bounds.
pub const SCRAM_ITERATIONS: RangeInclusive<u32> = 4096..=16_384;
/// The limit on a frame before authentication. No token of our mechanisms comes near it. Kafka's far larger default is
/// for Kerberos and OAuth.
pub const SASL_FRAME_BYTES_MAX: usize = 8 << 10;

const ENABLED: &str = "sasl.enabled.mechanisms";
const JAAS: &str = "sasl.jaas.config";
const REAUTH: &str = "connections.max.reauth.ms";
const RECEIVE_SIZE: &str = "sasl.server.max.receive.size";
const BETWEEN_BROKERS: &str = "sasl.mechanism.inter.broker.protocol";
const TO_CONTROLLERS: &str = "sasl.mechanism.controller.protocol";
/// Kafka's default wherever no mechanism is set.
const KAFKAS_DEFAULT: &str = "GSSAPI";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mechanism {
    Plain,
    ScramSha256,
    ScramSha512,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SaslConfig {
    /// The SASL listeners that this node serves, by name.
    pub served: BTreeMap<String, SaslListener>,
    /// The node's credentials for the listeners that it connects to. A standalone node may lack them.
    pub logins: BTreeMap<String, Login>,
    pub initial_users: Vec<InitialUser>,
    pub failure_delay: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SaslListener {
    /// Each with its session lifetime, or `None` for unlimited.
    pub mechanisms: BTreeMap<Mechanism, Option<Duration>>,
    pub plain_users: BTreeMap<String, Secret>,
    pub frame_bytes_max: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Login {
    pub mechanism: Mechanism,
    pub user: String,
    pub password: Secret,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InitialUser {
    pub login: Login,
    pub iterations: u32,
}

impl Mechanism {
    const ALL: [Self; 3] = [Self::Plain, Self::ScramSha256, Self::ScramSha512];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|mechanism| mechanism.name().eq_ignore_ascii_case(text));
        found.ok_or_else(|| format!("ringmill lacks {text}; choose from {}", Self::ALL.map(Self::name).join(", ")))
    }

    fn module(self) -> &'static str {
        match self {
            Self::Plain => "org.apache.kafka.common.security.plain.PlainLoginModule",
            _ => "org.apache.kafka.common.security.scram.ScramLoginModule",
        }
    }

    fn options_in(self, entry: JaasEntry) -> Option<Options> {
        (entry.module == self.module()).then_some(entry.options)
    }

    fn prefixed(self, key: &str) -> String {
        format!("{}.{key}", self.name().to_ascii_lowercase())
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
            ..Self::default()
        };
        for key in [ENABLED, JAAS, jaas_file::KEY, REAUTH, RECEIVE_SIZE, BETWEEN_BROKERS, TO_CONTROLLERS] {
            settings.take(key)?;
        }
        for (listener, _) in listeners.declared.iter().filter(|(_, protocol)| protocol.has_sasl()) {
            let mut scope = ListenerScope { settings, listener };
            scope.take_all()?;
            if listeners.serves(listener) {
                config.served.insert(listener.clone(), scope.served()?);
            }
            if listeners.connects_to(listener) {
                let is_for_controllers = listeners.outbound_controller.as_ref() == Some(listener);
                let key = if is_for_controllers { TO_CONTROLLERS } else { BETWEEN_BROKERS };
                match scope.login(key, config.served.get(listener)) {
                    Ok(login) => _ = config.logins.insert(listener.clone(), login),
                    Err(_)
                        if is_standalone
                            && scope.settings.take(key)?.is_none_or(|it| Mechanism::parse(&it.value).is_ok()) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(config)
    }
}

impl Login {
    /// The credentials may be given in Java's or in librdkafka's settings, or in a JAAS file.
    pub(super) fn of_client(settings: &mut Settings) -> Result<Self, ConfigError> {
        let chosen = settings.take_or("sasl.mechanism", KAFKAS_DEFAULT)?;
        let mechanism = chosen.parse(Mechanism::parse)?;
        let mut options = settings.parsed(JAAS, JaasEntry::parse)?.map(|entry| entry.options);
        if options.is_none()
            && settings.take("sasl.password")?.is_none()
            && let Some(file) = JaasFile::read(settings)?
        {
            options = file.options(&["KafkaClient"], mechanism.module())?;
        }
        let mut options = options.unwrap_or_default();
        let mut take = |key, option| Ok(settings.take(key)?.map(|it| Secret::new(it.value)).or(options.remove(option)));
        match (take("sasl.username", "username")?, take("sasl.password", "password")?) {
            (Some(user), Some(password)) => Ok(Self { mechanism, user: user.expose().into(), password }),
            _ => Err(chosen.refuse(format!("it needs sasl.username and sasl.password, or both in {JAAS}"))),
        }
    }
}

/// The options of a login module.
type Options = BTreeMap<String, Secret>;

struct ListenerScope<'a> {
    settings: &'a mut Settings,
    listener: &'a str,
}

impl ListenerScope<'_> {
    fn take(&mut self, key: &str) -> Result<Option<Property>, ConfigError> {
        self.settings.take_for_listener(self.listener, key)
    }

    /// Marks this listener's keys as read. Brokers and controllers often share a file, so it may configure listeners
    /// that only other nodes have.
    fn take_all(&mut self) -> Result<(), ConfigError> {
        let of_mechanisms = Mechanism::ALL.into_iter().flat_map(|it| [it.prefixed(JAAS), it.prefixed(REAUTH)]);
        let mut keys = of_mechanisms.chain([ENABLED, JAAS, REAUTH, RECEIVE_SIZE].map(String::from));
        keys.try_for_each(|key| self.take(&key).map(drop))
    }

    fn or_default(&mut self, key: &str) -> Result<Property, ConfigError> {
        let default = || Property { key: key.into(), value: KAFKAS_DEFAULT.into(), origin: Origin::Default };
        Ok(self.take(key)?.unwrap_or_else(default))
    }

    fn jaas_key(&self, mechanism: Mechanism) -> String {
        format!("listener.name.{}.{}", self.listener.to_ascii_lowercase(), mechanism.prefixed(JAAS))
    }

    /// The mechanism's own entry comes first, then the JAAS file, and then the entry without a mechanism prefix. The
    /// file is read only if it is needed, because `KAFKA_OPTS` may be set for another program.
    fn options(&mut self, mechanism: Mechanism) -> Result<Option<Options>, ConfigError> {
        if let Some(own) = self.own_options(mechanism)? {
            return Ok(Some(own));
        }
        let section = format!("{}.KafkaServer", self.listener.to_ascii_lowercase());
        if let Some(file) = JaasFile::read(self.settings)?
            && let Some(options) = file.options(&[&section, "KafkaServer"], mechanism.module())?
        {
            return Ok(Some(options));
        }
        self.general_options(mechanism)
    }

    fn own_options(&mut self, mechanism: Mechanism) -> Result<Option<Options>, ConfigError> {
        let parse = |text: &str| {
            let options = mechanism.options_in(JaasEntry::parse(text)?);
            options.ok_or_else(|| format!("expected the module {}", mechanism.module()))
        };
        self.take(&mechanism.prefixed(JAAS))?.map(|own| own.parse(parse)).transpose()
    }

    /// An entry without a mechanism prefix applies to the mechanisms of its login module.
    fn general_options(&mut self, mechanism: Mechanism) -> Result<Option<Options>, ConfigError> {
        let entry = self.take(JAAS)?.map(|general| general.parse(JaasEntry::parse)).transpose()?;
        Ok(entry.and_then(|entry| mechanism.options_in(entry)))
    }

    fn served(&mut self) -> Result<SaslListener, ConfigError> {
        let (enabled, mut mechanisms, mut plain_users) = (self.or_default(ENABLED)?, BTreeMap::new(), BTreeMap::new());
        for mechanism in enabled.parse(|text| items(text).map(Mechanism::parse).collect::<Result<Vec<_>, _>>())? {
            let lifetime = self.take(&mechanism.prefixed(REAUTH))?.or(self.take(REAUTH)?);
            let millis = lifetime.map(|given| given.parse(|text| number(text, 0..=i64::MAX))).transpose()?;
            mechanisms.insert(mechanism, millis.filter(|&millis| millis > 0).map(Duration::from_millis));
            if mechanism == Mechanism::Plain {
                let options = self.options(mechanism)?;
                let missing = format!("PLAIN needs its users in {}, or in a JAAS file", self.jaas_key(mechanism));
                let user = |(name, password): (String, _)| Some((name.strip_prefix("user_")?.to_owned(), password));
                plain_users.extend(options.ok_or_else(|| enabled.refuse(missing))?.into_iter().filter_map(user));
            } else if self.own_options(mechanism)?.is_none() {
                // Serving SCRAM needs no options, but a malformed entry is still reported.
                self.general_options(mechanism)?;
            }
        }
        if mechanisms.is_empty() {
            return Err(enabled.refuse("expected at least one mechanism"));
        }
        let size = self.take(RECEIVE_SIZE)?.map(|given| given.parse(|text| number(text, 1..=INT_MAX))).transpose()?;
        Ok(SaslListener {
            mechanisms,
            plain_users,
            frame_bytes_max: size.unwrap_or(usize::MAX).min(SASL_FRAME_BYTES_MAX),
        })
    }

    fn login(&mut self, key: &str, served: Option<&SaslListener>) -> Result<Login, ConfigError> {
        let chosen = self.or_default(key)?;
        let mechanism = chosen.parse(Mechanism::parse)?;
        if served.is_some_and(|served| !served.mechanisms.contains_key(&mechanism)) {
            return Err(chosen.refuse(format!("it is not in {ENABLED} of the listener {}", self.listener)));
        }
        let mut options = self.options(mechanism)?.unwrap_or_default();
        match options.remove("username").zip(options.remove("password")) {
            Some((user, password)) => Ok(Login { mechanism, user: user.expose().into(), password }),
            None => Err(chosen.refuse(format!("it needs a username and a password in {}", self.jaas_key(mechanism)))),
        }
    }
}

/// Each user is written as for `kafka-storage.sh format --add-scram`, with commas between them.
fn parse_initial_users(text: &str) -> Result<Vec<InitialUser>, String> {
    let (mut users, mut rest) = (Vec::new(), text.trim());
    while !rest.is_empty() {
        let (least, most) = SCRAM_ITERATIONS.into_inner();
        users.push(parse_initial_user(&mut rest).ok_or_else(|| {
            format!(
                "expected entry {} as SCRAM-SHA-256=[name=alice,password=\"...\"], with SCRAM-SHA-512 or with \
                 iterations from {least} to {most} if you like",
                users.len() + 1
            )
        })?);
    }
    Ok(users)
}

fn parse_initial_user(text: &mut &str) -> Option<InitialUser> {
    let (mechanism, mut rest) = text.split_once("=[")?;
    let mechanism = Mechanism::parse(mechanism.trim()).ok().filter(|&mechanism| mechanism != Mechanism::Plain)?;
    let mut fields = BTreeMap::new();
    while !rest.starts_with(']') {
        let (name, after) = rest.trim_start_matches(',').split_once('=')?;
        let (value, after) = match after.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            None => after.split_at(after.find([',', ']'])?),
        };
        fields.insert(name.trim(), Some(value).filter(|value| !value.is_empty())?);
        rest = after;
    }
    *text = rest[1..].trim_start_matches([',', ' ']);
    let iterations = fields.remove("iterations").map_or(Some(*SCRAM_ITERATIONS.start()), |count| count.parse().ok())?;
    let login =
        Login { mechanism, user: fields.remove("name")?.into(), password: Secret::new(fields.remove("password")?) };
    (fields.is_empty() && SCRAM_ITERATIONS.contains(&iterations)).then_some(InitialUser { login, iterations })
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

    #[test]
    fn missing_settings_fail_startup_without_showing_secrets() {
        let (plain, between) = ("sasl.enabled.mechanisms=PLAIN", "sasl.mechanism.inter.broker.protocol=PLAIN");
        for (lines, cause) in [
            (&[][..], "sasl.enabled.mechanisms=GSSAPI (by default): ringmill lacks GSSAPI"),
            (&["sasl.enabled.mechanisms=PLAIN,OAUTHBEARER", PLAIN], "lacks OAUTHBEARER"),
            (&[plain], "needs its users in listener.name.sasl_plaintext.plain.sasl.jaas.config"),
            (&[plain, &PLAIN.replace("org.apache", "com.example")], "expected the module"),
            (&[plain, PLAIN.trim_end_matches(';')], "semicolon"),
            (&[plain, PLAIN, "sasl.server.callback.handler.class=sesame"], "does not implement"),
            (&[plain, PLAIN, "sasl.mechanism.inter.broker.protocol=GSSAPI"], "lacks GSSAPI"),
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
