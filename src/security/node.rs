//! What a node loads at its start, and all of its shards share.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Authorizer;
use super::ranger::Ranger;
use super::sasl::Sasl;
use super::tls::{self, Tls};
use crate::config::Config;
use crate::host::Host;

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

    /// `None` if the listener has no TLS.
    pub fn tls(&self, listener: &str) -> Option<&Tls> {
        self.tls.get(listener)
    }
}
