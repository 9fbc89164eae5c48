//! The `ssl.*` settings of each listener. `security::tls` loads the keystores and truststores that they name.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::listeners::Listeners;
use super::properties::Property;
use super::report::{ConfigError, Notice};
use super::secret::Secret;
use super::settings::{Settings, boolean, items};

const KEYS: [&str; 21] = [
    "ssl.allow.dn.changes",
    "ssl.allow.san.changes",
    "ssl.cipher.suites",
    "ssl.client.auth",
    "ssl.enabled.protocols",
    "ssl.endpoint.identification.algorithm",
    "ssl.key.password",
    "ssl.keymanager.algorithm",
    "ssl.keystore.certificate.chain",
    "ssl.keystore.key",
    "ssl.keystore.location",
    "ssl.keystore.password",
    "ssl.keystore.type",
    "ssl.principal.mapping.rules",
    "ssl.protocol",
    "ssl.secure.random.implementation",
    "ssl.trustmanager.algorithm",
    "ssl.truststore.certificates",
    "ssl.truststore.location",
    "ssl.truststore.password",
    "ssl.truststore.type",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsConfig {
    /// The keystore. A listener that this node only connects to needs none.
    pub keystore: Option<StoreConfig>,
    /// The truststore. Without one, outbound connections verify the peer against the system's CA certificates.
    pub truststore: Option<StoreConfig>,
    pub is_served: bool,
    pub is_outbound: bool,
    pub client_auth: ClientAuth,
    pub versions: Vec<TlsVersion>,
    /// The newest TLS version offered on outbound connections (`ssl.protocol`).
    pub outbound_version_max: TlsVersion,
    /// Java's cipher suite names. Empty means all.
    pub cipher_suites: Vec<String>,
    /// Whether outbound connections verify the host name in the peer's certificate.
    pub checks_host_name: bool,
    pub principal_rules: String,
    /// Whether a reloaded certificate may change its subject, and may drop subject alternative names.
    pub allows_new_subject: bool,
    pub allows_fewer_names: bool,
}

/// A keystore or truststore. Its format, PEM, PKCS12 or JKS, is detected from the content.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoreConfig {
    /// The setting that names the store, for error messages.
    pub setting: String,
    pub source: StoreSource,
    pub password: Option<Secret>,
    /// The password of a PEM or JKS key.
    pub key_password: Option<Secret>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StoreSource {
    File(PathBuf),
    Inline(Secret),
}

impl StoreConfig {
    pub fn file(setting: &str, path: impl Into<PathBuf>, password: Option<Secret>) -> Self {
        Self {
            setting: setting.into(),
            source: StoreSource::File(path.into()),
            key_password: password.clone(),
            password,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    None,
    Requested,
    Required,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TlsVersion {
    V12,
    V13,
}

impl TlsConfig {
    /// Reads the settings of every TLS listener that this node serves or connects to, keyed by listener name.
    pub(super) fn take(settings: &mut Settings, listeners: &Listeners) -> Result<BTreeMap<String, Self>, ConfigError> {
        for key in KEYS {
            settings.take(key)?;
            // Brokers and controllers often share a file, so it may configure listeners that only other nodes have.
            for (name, _) in listeners.declared.iter().filter(|(_, protocol)| protocol.has_tls()) {
                settings.take_for_listener(name, key)?;
            }
        }
        let mut configs = BTreeMap::new();
        for (name, protocol) in listeners.in_use().filter(|(_, protocol)| protocol.has_tls()) {
            let config = ListenerScope { settings, listener: name }.config(listeners, protocol.has_sasl())?;
            configs.insert(name.to_owned(), config);
        }
        Ok(configs)
    }
}

/// The TLS settings that the CLI's client uses.
#[derive(Clone, Debug)]
pub struct ClientTls {
    pub keystore: Option<StoreConfig>,
    pub truststore: Option<StoreConfig>,
    pub checks_host_name: bool,
}

impl ClientTls {
    pub(super) fn take(settings: &mut Settings) -> Result<Self, ConfigError> {
        let mut scope = ListenerScope { settings, listener: "" };
        Ok(Self {
            keystore: scope.keystore()?,
            truststore: scope.truststore()?,
            checks_host_name: scope.checks_host_name()?,
        })
    }
}

struct ListenerScope<'a> {
    settings: &'a mut Settings,
    listener: &'a str,
}

impl ListenerScope<'_> {
    fn config(&mut self, listeners: &Listeners, has_sasl: bool) -> Result<TlsConfig, ConfigError> {
        for key in ["ssl.keystore.type", "ssl.truststore.type"] {
            self.parsed(key, |text| one_of(text, &[("PEM", ()), ("PKCS12", ()), ("JKS", ())]))?;
        }
        for key in ["ssl.keymanager.algorithm", "ssl.trustmanager.algorithm"] {
            self.parsed(key, |text| one_of(text, &[("PKIX", ()), ("SunX509", ()), ("NewSunX509", ())]))?;
        }
        let (keystore, truststore, is_served) = (self.keystore()?, self.truststore()?, listeners.serves(self.listener));
        if is_served && keystore.is_none() {
            let needs = "ssl.keystore.location, or ssl.keystore.key with ssl.keystore.certificate.chain";
            return Err(ConfigError::Incomplete { listener: self.listener.into(), needs });
        }
        let client_auth = self.client_auth(listeners, has_sasl)?;
        if is_served && client_auth != ClientAuth::None && truststore.is_none() {
            let needs = "ssl.truststore.location or ssl.truststore.certificates, to check the certificates of clients";
            return Err(ConfigError::Incomplete { listener: self.listener.into(), needs });
        }
        let newest = [("TLSv1.3", TlsVersion::V13), ("TLSv1.2", TlsVersion::V12), ("TLS", TlsVersion::V13)];
        let versions = self.parsed("ssl.enabled.protocols", parse_versions)?;
        let suites = self.parsed("ssl.cipher.suites", |text| Ok(items(text).map(Into::into).collect()))?;
        let rules = self.take("ssl.principal.mapping.rules")?;
        Ok(TlsConfig {
            keystore,
            truststore,
            is_served,
            is_outbound: listeners.connects_to(self.listener),
            client_auth,
            versions: versions.unwrap_or_else(|| vec![TlsVersion::V12, TlsVersion::V13]),
            outbound_version_max: self.parsed("ssl.protocol", |text| one_of(text, &newest))?.unwrap_or(TlsVersion::V13),
            cipher_suites: suites.unwrap_or_default(),
            checks_host_name: self.checks_host_name()?,
            principal_rules: rules.map_or_else(|| "DEFAULT".into(), |rules| rules.value),
            allows_new_subject: self.parsed("ssl.allow.dn.changes", boolean)?.unwrap_or(false),
            allows_fewer_names: self.parsed("ssl.allow.san.changes", boolean)?.unwrap_or(false),
        })
    }

    fn keystore(&mut self) -> Result<Option<StoreConfig>, ConfigError> {
        let (password, key_password) = (self.secret("ssl.keystore.password")?, self.secret("ssl.key.password")?);
        let (key, chain) = (self.pem("ssl.keystore.key")?, self.pem("ssl.keystore.certificate.chain")?);
        let inline = match (key, chain) {
            (Some(key), Some(chain)) => Some(Property { value: key.value + &chain.value, ..key }),
            (Some(key), None) => return Err(key.refuse("it needs ssl.keystore.certificate.chain")),
            (None, Some(chain)) => return Err(chain.refuse("it needs ssl.keystore.key")),
            (None, None) => None,
        };
        let found = store_source(self.take("ssl.keystore.location")?, inline)?;
        Ok(found.map(|(setting, source)| StoreConfig { setting, source, password, key_password }))
    }

    fn truststore(&mut self) -> Result<Option<StoreConfig>, ConfigError> {
        let password = self.secret("ssl.truststore.password")?;
        let found = store_source(self.take("ssl.truststore.location")?, self.pem("ssl.truststore.certificates")?)?;
        Ok(found.map(|(setting, source)| StoreConfig { setting, source, password, key_password: None }))
    }

    /// A SASL_SSL listener applies only its own prefixed `ssl.client.auth` (KIP-684). If no other listener applies the
    /// unprefixed one, the operator meant it for this listener, and gets a warning, as from Kafka.
    fn client_auth(&mut self, listeners: &Listeners, has_sasl: bool) -> Result<ClientAuth, ConfigError> {
        let choices =
            [("none", ClientAuth::None), ("requested", ClientAuth::Requested), ("required", ClientAuth::Required)];
        let Some(given) = self.take("ssl.client.auth")? else { return Ok(ClientAuth::None) };
        if !has_sasl || is_for_one_listener(&given) {
            return given.parse(|text| one_of(text, &choices));
        }
        let is_applied = listeners.in_use().any(|(_, protocol)| protocol.has_tls() && !protocol.has_sasl());
        if given.value.eq_ignore_ascii_case("required") && listeners.serves(self.listener) && !is_applied {
            self.settings.notices.push(Notice::NoClientAuth(self.listener.into()));
        }
        Ok(ClientAuth::None)
    }

    /// An empty value is meaningful here: it disables host name verification.
    fn checks_host_name(&mut self) -> Result<bool, ConfigError> {
        const KEY: &str = "ssl.endpoint.identification.algorithm";
        let given = self.parsed(KEY, |text| one_of(text, &[("https", true)]))?;
        Ok(given.unwrap_or_else(|| !self.settings.is_emptied_for_listener(self.listener, KEY)))
    }

    fn take(&mut self, key: &str) -> Result<Option<Property>, ConfigError> {
        self.settings.take_for_listener(self.listener, key)
    }

    /// Rejects a multi-line PEM value pasted without backslashes. Its remaining lines would be logged as unknown
    /// settings.
    fn pem(&mut self, key: &str) -> Result<Option<Property>, ConfigError> {
        match self.take(key)? {
            Some(given) if !given.value.contains("-----END") => {
                Err(given.refuse("it has no -----END line; end each of its lines but the last with a backslash"))
            }
            given => Ok(given),
        }
    }

    fn secret(&mut self, key: &str) -> Result<Option<Secret>, ConfigError> {
        Ok(self.take(key)?.map(|given| Secret::new(given.value)))
    }

    fn parsed<T>(&mut self, key: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>, ConfigError> {
        self.take(key)?.map(|given| given.parse(parse)).transpose()
    }
}

fn is_for_one_listener(given: &Property) -> bool {
    given.key.starts_with("listener.name.")
}

/// Picks the store's source. A listener-prefixed setting wins over the general one, whether it is a file or inline.
fn store_source(
    file: Option<Property>,
    inline: Option<Property>,
) -> Result<Option<(String, StoreSource)>, ConfigError> {
    let in_file = |file: Property| (file.key, StoreSource::File(file.value.into()));
    let in_line = |inline: Property| (inline.key, StoreSource::Inline(Secret::new(inline.value)));
    match (file, inline) {
        (Some(file), Some(inline)) if is_for_one_listener(&file) == is_for_one_listener(&inline) => {
            Err(file.refuse(format!("{} is set too; give one of them", inline.key)))
        }
        (_, Some(inline)) if is_for_one_listener(&inline) => Ok(Some(in_line(inline))),
        (file, inline) => Ok(file.map(in_file).or_else(|| inline.map(in_line))),
    }
}

fn one_of<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(" or ");
    found.map(|(_, choice)| *choice).ok_or_else(|| format!("expected {}", names()))
}

/// Many files still list TLS 1.0 and 1.1. They are ignored, as Java has disabled them too.
fn parse_versions(text: &str) -> Result<Vec<TlsVersion>, String> {
    let known =
        [("TLSv1.3", Some(TlsVersion::V13)), ("TLSv1.2", Some(TlsVersion::V12)), ("TLSv1.1", None), ("TLSv1", None)];
    let versions: Vec<_> = items(text).filter_map(|item| one_of(item, &known).transpose()).collect::<Result<_, _>>()?;
    if versions.is_empty() { Err("ringmill supports only TLSv1.2 and TLSv1.3".into()) } else { Ok(versions) }
}
