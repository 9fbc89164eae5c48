//! The security state that all shards of a node share. Dynamic settings can replace it for new connections.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use super::Authorizer;
use super::audit::AuditLog;
use super::ranger::Ranger;
use super::sasl::{self, Sasl};
use super::tls::{self, Tls};
use crate::config::{Config, ConnectionLimits, ListenerSettings};
use crate::host::Host;
use crate::model::Timestamp;

/// How often keystores and truststores are reread.
const RELOAD_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum SecurityError {
    #[error(transparent)]
    Tls(#[from] tls::SetupError),
    #[error(transparent)]
    Sasl(#[from] sasl::SetupError),
}

pub struct Security {
    pub authorizer: Authorizer,
    pub audit: AuditLog,
    /// These are locked briefly when a connection opens, and never on the data path.
    credentials: Mutex<Credentials>,
    connection_limits: Mutex<Arc<ConnectionLimits>>,
}

/// The keys and users of every listener, with the settings that they were loaded from.
#[derive(Clone)]
struct Credentials {
    settings: Arc<ListenerSettings>,
    /// By the listener's name.
    tls: BTreeMap<String, Arc<Tls>>,
    sasl: Arc<Sasl>,
}

impl Credentials {
    /// Keeps those parts of `old` whose settings are the same.
    async fn load(host: &Host, settings: ListenerSettings, old: Option<&Self>) -> Result<Self, SecurityError> {
        let mut tls = BTreeMap::new();
        for (listener, config) in &settings.tls {
            let loaded = match old.filter(|old| old.settings.tls.get(listener) == Some(config)) {
                Some(old) => old.tls[listener].clone(),
                None => Arc::new(Tls::load(host, listener, config).await?),
            };
            tls.insert(listener.clone(), loaded);
        }
        let sasl = match old.filter(|old| old.settings.sasl == settings.sasl) {
            Some(old) => old.sasl.clone(),
            None => Arc::new(Sasl::load(host, &settings.sasl).await?),
        };
        Ok(Self { settings: Arc::new(settings), tls, sasl })
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic aborts")
}

impl Security {
    pub async fn load(host: &Host, config: &Config, ranger: Option<Arc<Ranger>>) -> Result<Self, SecurityError> {
        let settings = ListenerSettings { tls: config.tls.clone(), sasl: config.sasl.clone() };
        Ok(Self {
            credentials: Mutex::new(Credentials::load(host, settings, None).await?),
            connection_limits: Mutex::new(Arc::new(config.connections.clone())),
            authorizer: Authorizer::new(config, ranger),
            audit: AuditLog::default(),
        })
    }

    pub fn with_audit(self, audit: AuditLog) -> Self {
        Self { audit, ..self }
    }

    /// Uses the settings for new connections. After an error nothing has changed.
    pub async fn reconfigure(&self, host: &Host, settings: ListenerSettings) -> Result<(), SecurityError> {
        let old = lock(&self.credentials).clone();
        let new = Credentials::load(host, settings, Some(&old)).await?;
        *lock(&self.credentials) = new;
        Ok(())
    }

    /// Whether [`Self::reconfigure`] would succeed, with certificates that may replace the present ones.
    pub async fn check(&self, host: &Host, settings: ListenerSettings) -> Result<(), SecurityError> {
        let new = Credentials::load(host, settings, None).await?;
        let old = lock(&self.credentials).clone();
        Ok(new.tls.values().zip(old.tls.values()).try_for_each(|(new, old)| new.check_replacement(old))?)
    }

    /// Rereads every keystore and truststore. Each listener logs its own errors.
    pub async fn reload(&self, host: &Host) {
        let all = lock(&self.credentials).tls.clone();
        for tls in all.values() {
            _ = tls.reload(host).await;
        }
    }

    /// Reloads keystores, truststores and OAuth keys as they change. It never completes, and is cancel safe.
    pub async fn reload_forever<T>(&self, host: &Host) -> T {
        let settings = lock(&self.credentials).settings.clone();
        if settings.tls.is_empty() && settings.sasl.served.is_empty() {
            return std::future::pending().await;
        }
        loop {
            host.sleep(RELOAD_INTERVAL).await;
            self.reload(host).await;
            self.sasl().refresh_keys(host).await;
        }
    }

    /// `None` if the listener has no TLS.
    pub fn tls(&self, listener: &str) -> Option<Arc<Tls>> {
        lock(&self.credentials).tls.get(listener).cloned()
    }

    /// For each listener that has a keystore, when the first certificate of its chain expires.
    pub fn certificate_expiries(&self) -> Vec<(String, Timestamp)> {
        lock(&self.credentials)
            .tls
            .iter()
            .filter_map(|(listener, tls)| Some((listener.clone(), tls.expiry()?)))
            .collect()
    }

    pub fn sasl(&self) -> Arc<Sasl> {
        lock(&self.credentials).sasl.clone()
    }

    pub fn connection_limits(&self) -> Arc<ConnectionLimits> {
        lock(&self.connection_limits).clone()
    }

    pub fn set_connection_limits(&self, limits: ConnectionLimits) {
        *lock(&self.connection_limits) = Arc::new(limits);
    }
}
