//! The security state that a node loads at startup, and that all its shards share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Authorizer;
use super::ranger::Ranger;
use super::sasl::Sasl;
use super::tls::{self, Tls};
use crate::config::Config;
use crate::host::Host;

/// How often keystores and truststores are reread.
const RELOAD_INTERVAL: Duration = Duration::from_secs(5);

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

    /// Reloads keystores and truststores as they change. It never completes, and is cancel safe.
    pub async fn reload_forever<T>(&self, host: &Host) -> T {
        while !self.tls.is_empty() {
            host.sleep(RELOAD_INTERVAL).await;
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
