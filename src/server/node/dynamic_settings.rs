//! Applies the dynamic settings of the node's listeners: TLS, SASL and the connection limits. Other dynamic settings are
//! read from the image where they are used.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use super::NodeError;
use crate::cluster::driver::RaftDriver;
use crate::config::{self, Config, ConnectionLimits, Overrides};
use crate::host::{Host, Mutex};
use crate::security::Security;

/// How often settings that could not be applied are tried again, in case a file has appeared.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

pub struct DynamicSettings<'a> {
    host: &'a Host,
    config: &'a Arc<Config>,
    security: &'a Security,
    driver: &'a RaftDriver,
    /// What is in effect: the overrides of TLS and SASL settings, and the limits before their hosts were looked up.
    applied: RefCell<(Overrides, ConnectionLimits)>,
    applying: Mutex,
}

impl<'a> DynamicSettings<'a> {
    pub fn new(host: &'a Host, config: &'a Arc<Config>, security: &'a Security, driver: &'a RaftDriver) -> Self {
        let applied = RefCell::new((Overrides::new(), config.connections.clone()));
        Self { host, config, security, driver, applied, applying: Mutex::default() }
    }

    /// Applies those of the latest image. After an error the previous TLS and SASL settings stay in effect.
    pub async fn apply(&self) -> Result<(), NodeError> {
        if !self.config.has_dynamic_listener_config {
            return Ok(());
        }
        let _applying = self.applying.lock().await;
        let image = self.driver.image();
        let layers = image.layers(self.config);
        self.apply_limits(layers.connection_limits()).await;
        let overrides = config::security_overrides(layers.node);
        if overrides == self.applied.borrow().0 {
            return Ok(());
        }
        let (config, wanted) = (self.config.clone(), overrides.clone());
        let settings = self.host.spawn_blocking(move || config.listener_settings(&wanted)).await;
        let settings = settings.map_err(|error| NodeError::DynamicSettings(error.to_string()))?;
        let result = self.security.reconfigure(self.host, settings).await;
        result.map_err(|error| NodeError::DynamicSettings(error.to_string()))?;
        tracing::info!("new connections use the node's dynamic TLS and SASL settings");
        self.applied.borrow_mut().0 = overrides;
        Ok(())
    }

    async fn apply_limits(&self, wanted: ConnectionLimits) {
        if wanted != self.applied.borrow().1 {
            let mut limits = wanted.clone();
            let (result, limits) = self.host.spawn_blocking(move || (limits.resolve(), limits)).await;
            if let Err(problem) = result {
                tracing::warn!("an entry of max.connections.per.ip.overrides is ignored: {problem}");
            }
            self.security.set_connection_limits(limits);
            self.applied.borrow_mut().1 = wanted;
        }
    }

    /// Applies every change. It never completes, and is cancel safe.
    pub async fn follow<T>(&self) -> T {
        let (scopes, mut last_error) = ([None, Some(self.config.node_id)], None);
        loop {
            let seen = scopes.map(|scope| self.driver.image().dynamic_settings(scope).clone());
            let error = self.apply().await.err().map(|error| error.to_string());
            if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                tracing::error!("{error}");
            }
            last_error = error;
            let changed = self.driver.until(|| {
                let image = self.driver.image();
                scopes.iter().zip(&seen).any(|(scope, seen)| image.dynamic_settings(*scope) != seen)
            });
            match last_error {
                Some(_) => _ = self.host.timeout_at(self.host.now() + RETRY_INTERVAL, changed).await,
                None => changed.await,
            }
        }
    }
}
