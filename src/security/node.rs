//! What a node loads at its start, and all of its shards share.

use std::collections::BTreeMap;

use super::tls::{self, Tls};
use crate::config::Config;
use crate::host::Host;

#[derive(Debug, thiserror::Error)]
pub enum SecurityError {
    #[error(transparent)]
    Tls(#[from] tls::SetupError),
    #[error("the listener {0} is secured, and ringmill does not serve that yet")]
    Unserved(String),
}

pub struct Security {
    /// By the listener's name.
    tls: BTreeMap<String, Tls>,
}

impl Security {
    pub async fn load(host: &Host, config: &Config) -> Result<Self, SecurityError> {
        if let Some((name, _)) = config.protocols.iter().find(|(_, it)| it.has_tls() || it.has_sasl()) {
            return Err(SecurityError::Unserved(name.clone()));
        }
        let mut tls = BTreeMap::new();
        for (listener, config) in &config.tls {
            tls.insert(listener.clone(), Tls::load(host, listener, config).await?);
        }
        Ok(Self { tls })
    }

    /// `None` if the listener has no TLS.
    pub fn tls(&self, listener: &str) -> Option<&Tls> {
        self.tls.get(listener)
    }
}
