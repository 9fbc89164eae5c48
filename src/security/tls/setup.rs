//! Builds rustls's configurations from a listener's settings and the contents of its stores.

use std::sync::Arc;

use rustls::client::Resumption;
use rustls::crypto::{CryptoProvider, ring};
use rustls::server::NoServerSessionStorage;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ServerConfig, SupportedCipherSuite, SupportedProtocolVersion, version};
use x509_parser::certificate::X509Certificate;
use x509_parser::prelude::FromDer;

use super::store::{self, SYSTEM_CA_BUNDLES, StoreContents};
use super::subject;
use super::trust::{self, Trust};
use crate::config::{ClientAuth, StoreConfig, StoreSource, TlsConfig, TlsVersion};
use crate::model::Timestamp;

/// Its message names the setting, the file and the cause, and never a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(String);

impl SetupError {
    pub(super) fn in_store(store: &StoreConfig, problem: impl std::fmt::Display) -> Self {
        match &store.source {
            StoreSource::File(path) => Self(format!("{}={}: {problem}", store.setting, path.display())),
            StoreSource::Inline(_) => Self(format!("{}: {problem}", store.setting)),
        }
    }

    pub(super) fn no_trust() -> Self {
        Self("this machine has no CA bundle in /etc/ssl; set ssl.truststore.location".into())
    }

    pub(super) fn in_setting(key: &str, listener: &str, problem: impl std::fmt::Display) -> Self {
        Self(format!("{key} of the listener {listener}: {problem}"))
    }
}

pub struct TlsContext {
    pub server: Option<Arc<ServerConfig>>,
    pub client: Option<Arc<ClientConfig>>,
    keys: Option<Arc<CertifiedKey>>,
}

impl TlsContext {
    pub fn new(listener: &str, config: &TlsConfig, contents: &StoreContents) -> Result<Self, SetupError> {
        let provider = Arc::new(CryptoProvider { cipher_suites: suites(config), ..provider() });
        let keys = config.keystore.as_ref().map(|store| open_keys(store, &contents.keys)).transpose()?;
        let needs_trust = config.is_outbound || config.truststore.is_some();
        let trust = needs_trust.then(|| Trust::open(config.truststore.as_ref(), &contents.trust)).transpose()?;
        let no_suite = |_| {
            let names: Vec<_> = ring::ALL_CIPHER_SUITES.iter().map(java_name).collect();
            let problem =
                format!("none suits ssl.enabled.protocols and ssl.protocol; ringmill has {}", names.join(", "));
            SetupError::in_setting("ssl.cipher.suites", listener, problem)
        };
        let server = keys.clone().filter(|_| config.is_served);
        let server = server.map(|keys| server_config(config, provider.clone(), keys, trust.clone()));
        let client = trust.filter(|_| config.is_outbound).map(|trust| {
            let versions = versions(config, &provider, config.outbound_version_max);
            outbound_config(provider, &versions, keys.clone(), trust.checking_host_name(config.checks_host_name))
        });
        Ok(Self { server: server.transpose().map_err(no_suite)?, client: client.transpose().map_err(no_suite)?, keys })
    }

    fn chain(&self) -> impl Iterator<Item = X509Certificate<'_>> {
        let chain = self.keys.iter().flat_map(|keys| &keys.cert);
        chain.filter_map(|der| Some(X509Certificate::from_der(der).ok()?.1))
    }

    pub fn expiry(&self) -> Option<Timestamp> {
        self.chain().map(|certificate| Timestamp(certificate.validity().not_after.timestamp() * 1000)).min()
    }

    pub fn validity_problem(&self, now: Timestamp) -> Option<String> {
        self.chain().find_map(|certificate| {
            let (validity, subject) = (certificate.validity(), subject::format_name(certificate.subject()));
            if now.0 / 1000 > validity.not_after.timestamp() {
                return Some(format!("the certificate of {subject} expired on {}", validity.not_after));
            }
            let is_early = now.0 / 1000 < validity.not_before.timestamp();
            is_early.then(|| format!("the certificate of {subject} is not valid before {}", validity.not_before))
        })
    }

    /// As in Kafka, a reload may not change the subject, which peers would see as another user, or drop an alternative
    /// name that clients rely on.
    pub fn check_replacement(&self, old: &Self, config: &TlsConfig) -> Result<(), SetupError> {
        let (Some(new), Some(old), Some(store)) = (self.chain().next(), old.chain().next(), &config.keystore) else {
            return Ok(());
        };
        let (is, was) = (subject::format_name(new.subject()), subject::format_name(old.subject()));
        if !config.allows_new_subject && !is.eq_ignore_ascii_case(&was) {
            let problem = format!("the subject was {was} and is {is}, which needs ssl.allow.dn.changes=true");
            return Err(SetupError::in_store(store, problem));
        }
        let kept = trust::alternative_names(&new);
        match trust::alternative_names(&old).iter().find(|name| !config.allows_fewer_names && !kept.contains(name)) {
            Some(lost) => {
                Err(SetupError::in_store(store, format!("it lacks {lost}, which needs ssl.allow.san.changes=true")))
            }
            None => Ok(()),
        }
    }
}

/// By default rustls would offer P-384 first, which is by far the slowest.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, as docs/tls.md says")]
pub fn provider() -> CryptoProvider {
    let kx_groups = vec![ring::kx_group::X25519, ring::kx_group::SECP256R1, ring::kx_group::SECP384R1];
    CryptoProvider { kx_groups, ..ring::default_provider() }
}

/// For a blocking client. Without a truststore it trusts the system's CAs.
pub fn client_config(
    trust: Option<&StoreConfig>,
    keys: Option<&StoreConfig>,
    checks_host_name: bool,
) -> Result<Arc<ClientConfig>, SetupError> {
    let of_machine = || SYSTEM_CA_BUNDLES.iter().find_map(|bundle| std::fs::read(bundle).ok()).unwrap_or_default();
    let trusted = trust.map(store::read_blocking).transpose()?.unwrap_or_else(of_machine);
    let trust = Trust::open(trust, &trusted)?.checking_host_name(checks_host_name);
    let keys = keys.map(|store| open_keys(store, &store::read_blocking(store)?)).transpose()?;
    let provider = Arc::new(provider());
    Ok(outbound_config(provider, rustls::ALL_VERSIONS, keys, trust).expect("the provider has suites for every version"))
}

/// Sessions are never resumed: connections are long-lived, and each new one is verified against the current truststore.
fn server_config(
    config: &TlsConfig,
    provider: Arc<CryptoProvider>,
    keys: Arc<CertifiedKey>,
    trust: Option<Trust>,
) -> Result<Arc<ServerConfig>, rustls::Error> {
    let versions = versions(config, &provider, TlsVersion::V13);
    // Whatever our order, rustls would send a HelloRetryRequest for P-384 to every client that supports it.
    let kx_groups = vec![ring::kx_group::X25519, ring::kx_group::SECP256R1];
    let provider = Arc::new(CryptoProvider { kx_groups, ..Arc::unwrap_or_clone(provider) });
    let builder = ServerConfig::builder_with_provider(provider).with_protocol_versions(&versions)?;
    let builder = match config.client_auth {
        ClientAuth::None => builder.with_no_client_auth(),
        asked => {
            let trust = trust.expect("a listener that asks for certificates has a trust store");
            builder.with_client_cert_verifier(trust.for_clients(asked == ClientAuth::Required))
        }
    };
    let mut server = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(keys)));
    server.session_storage = Arc::new(NoServerSessionStorage {});
    server.send_tls13_tickets = 0;
    server.ignore_client_order = true;
    Ok(Arc::new(server))
}

fn outbound_config(
    provider: Arc<CryptoProvider>,
    versions: &[&'static SupportedProtocolVersion],
    keys: Option<Arc<CertifiedKey>>,
    trust: Trust,
) -> Result<Arc<ClientConfig>, rustls::Error> {
    let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(versions)?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(trust));
    let mut client = match keys {
        Some(keys) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(keys))),
        None => builder.with_no_client_auth(),
    };
    client.resumption = Resumption::disabled();
    Ok(Arc::new(client))
}

fn open_keys(store: &StoreConfig, bytes: &[u8]) -> Result<Arc<CertifiedKey>, SetupError> {
    let refuse = |problem: String| SetupError::in_store(store, problem);
    let (key, chain) = store::keys(store, bytes).map_err(refuse)?;
    // rustls's own check would reject an X.509 version 1 certificate, which many clients accept from a server.
    let (_, own) = X509Certificate::from_der(&chain[0]).map_err(|_| refuse("its certificate is corrupt".into()))?;
    let completed = store::with_public_point(&key, &own.public_key().subject_public_key.data);
    let key = ring::sign::any_supported_type(completed.as_ref().unwrap_or(&key)).map_err(|_| {
        let or_foreign = if completed.is_some() { ", or does not belong to its first certificate" } else { "" };
        refuse(format!("its key is none of RSA with 2048 to 4096 bits, P-256, P-384 and Ed25519{or_foreign}"))
    })?;
    if key.public_key().is_some_and(|public| *public != *own.public_key().raw) {
        return Err(refuse("its private key does not belong to its first certificate".into()));
    }
    Ok(Arc::new(CertifiedKey::new(chain, key)))
}

fn java_name(suite: &SupportedCipherSuite) -> String {
    suite.suite().as_str().expect("rustls names its own suites").replace("TLS13_", "TLS_")
}

fn suite_named(name: &str) -> Option<SupportedCipherSuite> {
    ring::ALL_CIPHER_SUITES.iter().find(|suite| java_name(suite) == name).copied()
}

/// By default in Java's order, which begins with AES-256.
fn suites(config: &TlsConfig) -> Vec<SupportedCipherSuite> {
    match &config.cipher_suites[..] {
        [] => ring::ALL_CIPHER_SUITES.to_vec(),
        names => names.iter().filter_map(|name| suite_named(name)).collect(),
    }
}

pub fn warn_of_unsupported_suites(listener: &str, config: &TlsConfig) {
    let unsupported: Vec<_> = config.cipher_suites.iter().filter(|name| suite_named(name).is_none()).cloned().collect();
    if !unsupported.is_empty() {
        let problem = format!("ringmill lacks {}, and offers the others", unsupported.join(", "));
        tracing::warn!("{}", SetupError::in_setting("ssl.cipher.suites", listener, problem));
    }
}

/// As in Java, a TLS version without a cipher suite is disabled.
fn versions(
    config: &TlsConfig,
    provider: &CryptoProvider,
    newest: TlsVersion,
) -> Vec<&'static SupportedProtocolVersion> {
    let enabled = config.versions.iter().filter(|&&version| version <= newest).map(|version| match version {
        TlsVersion::V12 => &version::TLS12,
        TlsVersion::V13 => &version::TLS13,
    });
    enabled.filter(|&version| provider.cipher_suites.iter().any(|suite| suite.version() == version)).collect()
}
