//! What a node loads at its start, and all of its shards share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Authorizer;
use super::ranger::Ranger;
use super::sasl::Sasl;
use super::tls::{self, Tls};
use crate::config::Config;
use crate::host::Host;

/// How often the files of keys and certificates are read again.
const RELOAD_PAUSE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum SecurityError {
    #[error(transparent)]
    Tls(#[from] tls::SetupError),
}

pub struct Security {
    /// By the listener's name.
    tls: BTreeMap<String, Tls>,
    pub sasl: Sasl,
    pub authorizer: Authorizer,
}

impl Security {
    pub async fn load(host: &Host, config: &Config, ranger: Option<Arc<Ranger>>) -> Result<Self, SecurityError> {
        let mut tls = BTreeMap::new();
        for (listener, config) in &config.tls {
            tls.insert(listener.clone(), Tls::load(host, listener, config).await?);
        }
        Ok(Self { sasl: Sasl::load(host, &config.sasl).await, authorizer: Authorizer::new(config, ranger), tls })
    }

    /// Follows the files of keys and certificates. It never completes, and may be dropped at any point.
    pub async fn watch<T>(&self, host: &Host) -> T {
        while !self.tls.is_empty() {
            host.sleep(RELOAD_PAUSE).await;
            for tls in self.tls.values() {
                _ = tls.reload(host).await;
            }
        }
        std::future::pending().await
    }

    /// `None` if the listener has no TLS.
    pub fn tls(&self, listener: &str) -> Option<&Tls> {
        self.tls.get(listener)
    }
}
