//! TLS for one listener: its inbound connections, and outbound connections to that listener on other nodes.
//!
//! rustls does the handshake on the shard's blocking thread, and then encrypts and decrypts records on the shard.

#[cfg(test)]
pub mod authority;
mod endpoint;
#[cfg(test)]
pub mod fuzz;
mod handshake;
mod jks;
mod principal;
mod send_buffer;
mod setup;
mod socket;
mod store;
mod subject;
#[cfg(test)]
mod tests;
mod trust;
mod version1;

use std::sync::{Arc, Mutex, MutexGuard};

use rustls::client::UnbufferedClientConnection;
use rustls::pki_types::ServerName;
use rustls::server::UnbufferedServerConnection;

use self::handshake::Established;
pub use self::handshake::TlsError;
use self::principal::Rules;
use self::setup::TlsContext;
pub use self::setup::{SetupError, client_config};
use self::store::StoreContents;
use super::Principal;
use crate::config::TlsConfig;
use crate::host::{Host, Socket};
use crate::model::Timestamp;

pub struct Tls {
    listener: String,
    config: Arc<TlsConfig>,
    rules: Arc<Rules>,
    /// Locked briefly by each handshake, and never on the data path.
    state: Mutex<TlsState>,
}

struct TlsState {
    setup: Arc<TlsContext>,
    /// The store contents that `setup` was built from.
    contents: StoreContents,
    /// The contents that the last reload rejected, and why.
    rejected: Option<(Option<StoreContents>, SetupError)>,
    has_warned_of_validity: bool,
}

impl Tls {
    pub async fn load(host: &Host, listener: &str, config: &TlsConfig) -> Result<Self, SetupError> {
        let rules = Rules::parse(&config.principal_rules)
            .map_err(|problem| SetupError::in_setting("ssl.principal.mapping.rules", listener, problem))?;
        let contents = StoreContents::read(host, config).await?;
        let setup = Arc::new(TlsContext::new(listener, config, &contents)?);
        setup::warn_of_unsupported_suites(listener, config);
        let state = Mutex::new(TlsState { setup, contents, rejected: None, has_warned_of_validity: false });
        let tls = Self { listener: listener.into(), config: Arc::new(config.clone()), rules: Arc::new(rules), state };
        tls.warn_of_validity(host.wall_time());
        Ok(tls)
    }

    /// The principal is that of the client's certificate, or anonymous. Like `connect`, it has no timeout of its own,
    /// and is cancel safe.
    pub async fn accept(&self, host: &Host, socket: Box<dyn Socket>) -> Result<(Box<dyn Socket>, Principal), TlsError> {
        let config = self.state().setup.server.clone().expect("a listener that is served has keys");
        let begin = || UnbufferedServerConnection::new(config);
        let Established { socket, certificate } = handshake::run(host, socket, begin).await?;
        let Some(certificate) = certificate else { return Ok((socket, Principal::anonymous())) };
        let rules = self.rules.clone();
        let name = host.spawn_blocking(move || {
            let subject = subject::of(&certificate).ok_or(TlsError::Subject)?;
            rules.apply(&subject).ok_or(TlsError::NoRule(subject))
        });
        Ok((socket, Principal::user(&name.await?)))
    }

    pub async fn connect(
        &self,
        host: &Host,
        socket: Box<dyn Socket>,
        server_name: &str,
    ) -> Result<Box<dyn Socket>, TlsError> {
        let config = self.state().setup.client.clone().expect("the node connects to this listener");
        let name = ServerName::try_from(server_name.to_owned()).map_err(|_| TlsError::Name(server_name.into()))?;
        let begin = || UnbufferedClientConnection::new(config, name);
        Ok(handshake::run(host, socket, begin).await?.socket)
    }

    /// Whether its certificate may replace that of `old`, by the rules of a reload.
    pub fn check_replacement(&self, old: &Self) -> Result<(), SetupError> {
        let old = old.state().setup.clone();
        self.state().setup.check_replacement(&old, &self.config)
    }

    /// Applies changed files to new connections. If they are invalid the old keys stay, and that is logged once.
    pub async fn reload(&self, host: &Host) -> Result<(), SetupError> {
        let (contents, result) = match StoreContents::read(host, &self.config).await {
            Ok(contents) => (Some(contents.clone()), self.apply(host, contents).await),
            Err(error) => (None, Err(error)),
        };
        let rejected = result.clone().err().map(|error| (contents, error));
        let before = std::mem::replace(&mut self.state().rejected, rejected).map(|(_, error)| error);
        if let Some(error) = result.as_ref().err().filter(|error| before.as_ref() != Some(error)) {
            tracing::warn!("the listener {} keeps its old certificates: {error}", self.listener);
        }
        self.warn_of_validity(host.wall_time());
        result
    }

    async fn apply(&self, host: &Host, contents: StoreContents) -> Result<(), SetupError> {
        let old = match &*self.state() {
            TlsState { contents: known, .. } if *known == contents => return Ok(()),
            TlsState { rejected: Some((Some(known), error)), .. } if *known == contents => return Err(error.clone()),
            TlsState { setup, .. } => setup.clone(),
        };
        let (listener, config) = (self.listener.clone(), self.config.clone());
        let made = host.spawn_blocking(move || {
            let setup = TlsContext::new(&listener, &config, &contents)?;
            setup.check_replacement(&old, &config)?;
            Ok::<_, SetupError>(TlsState {
                setup: Arc::new(setup),
                contents,
                rejected: None,
                has_warned_of_validity: false,
            })
        });
        let state = made.await?;
        *self.state() = state;
        tracing::info!("the listener {} has reloaded its certificates", self.listener);
        Ok(())
    }

    pub fn expiry(&self) -> Option<Timestamp> {
        self.state().setup.expiry()
    }

    fn warn_of_validity(&self, now: Timestamp) {
        let mut state = self.state();
        if let Some((problem, store)) = state.setup.validity_problem(now).zip(self.config.keystore.as_ref())
            && !std::mem::replace(&mut state.has_warned_of_validity, true)
        {
            tracing::warn!("{}", SetupError::in_store(store, problem));
        }
    }

    fn state(&self) -> MutexGuard<'_, TlsState> {
        self.state.lock().expect("a panic ends the process")
    }
}
