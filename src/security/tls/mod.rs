//! TLS on a listener, for the connections that it accepts and those that are dialled to it on other nodes.
//!
//! rustls does the handshake, beside the shard. It then hands over the keys, as it would to the kernel's TLS, and
//! [`socket`] protects the records where they lie.

#[cfg(test)]
pub mod authority;
mod cipher;
#[cfg(test)]
pub mod fuzz;
mod handshake;
mod incoming;
mod outgoing;
mod principal;
mod setup;
mod socket;
mod store;
mod subject;
#[cfg(test)]
mod tests;
mod trust;

use std::sync::{Arc, Mutex, MutexGuard};

use rustls::client::UnbufferedClientConnection;
use rustls::pki_types::ServerName;
use rustls::server::UnbufferedServerConnection;

pub use self::handshake::TlsError;
use self::handshake::{Established, Side};
use self::principal::Rules;
use self::setup::Setup;
pub use self::setup::{SetupError, client_config};
use self::store::Contents;
use super::Principal;
use crate::config::{Place, Store, TlsConfig};
use crate::host::{Host, Socket};
use crate::model::Timestamp;

pub struct Tls {
    listener: String,
    config: Arc<TlsConfig>,
    rules: Arc<Rules>,
    /// It is held for a moment by each handshake, and never on the data path.
    state: Mutex<State>,
}

struct State {
    setup: Arc<Setup>,
    /// What `setup` was made from.
    contents: Contents,
    /// What the last reload refused, and why.
    refused: Option<(Option<Contents>, SetupError)>,
    has_warned_of_dates: bool,
}

impl Tls {
    pub async fn load(host: &Host, listener: &str, config: &TlsConfig) -> Result<Self, SetupError> {
        let rules = Rules::parse(&config.principal_rules)
            .map_err(|problem| SetupError::in_setting("ssl.principal.mapping.rules", listener, problem))?;
        let contents = Contents::read(host, config).await?;
        let setup = Arc::new(Setup::new(listener, config, &contents)?);
        setup::warn_of_lacking_suites(listener, config);
        let state = Mutex::new(State { setup, contents, refused: None, has_warned_of_dates: false });
        let tls = Self { listener: listener.into(), config: Arc::new(config.clone()), rules: Arc::new(rules), state };
        tls.warn_of_dates(host.wall_time());
        Ok(tls)
    }

    /// The principal is that of the client's certificate, or anonymous. Like `connect`, it has no time limit of its
    /// own, and may be dropped at any point.
    pub async fn accept(&self, host: &Host, socket: Box<dyn Socket>) -> Result<(Box<dyn Socket>, Principal), TlsError> {
        let config = self.state().setup.server.clone().expect("a listener that is served has keys");
        let begin = || UnbufferedServerConnection::new(config).map(Side::Server);
        let Established { socket, certificate } = handshake::run(host, socket, begin).await?;
        let Some(certificate) = certificate else { return Ok((socket, Principal::anonymous())) };
        let rules = self.rules.clone();
        let name = host.aside(move || {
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
        let config = self.state().setup.client.clone().expect("the listener is one that is dialled");
        let name = ServerName::try_from(server_name.to_owned()).map_err(|_| TlsError::Name(server_name.into()))?;
        let begin = || UnbufferedClientConnection::new(config, name).map(Side::Client);
        Ok(handshake::run(host, socket, begin).await?.socket)
    }

    /// The file that `ssl.keystore.location` or `ssl.truststore.location` names.
    pub fn file(&self, key: &str) -> Option<&std::path::Path> {
        let store = match key {
            "ssl.keystore.location" => &self.config.keys,
            "ssl.truststore.location" => &self.config.trust,
            _ => &None,
        };
        match store {
            Some(Store { place: Place::File(path), .. }) => Some(path),
            _ => None,
        }
    }

    /// Takes up changed files, for new connections. If they are bad the old keys stay, and that is logged once.
    pub async fn reload(&self, host: &Host) -> Result<(), SetupError> {
        let (contents, outcome) = match Contents::read(host, &self.config).await {
            Ok(contents) => (Some(contents.clone()), self.take_up(host, contents).await),
            Err(error) => (None, Err(error)),
        };
        let refused = outcome.clone().err().map(|error| (contents, error));
        let before = std::mem::replace(&mut self.state().refused, refused).map(|(_, error)| error);
        if let Some(error) = outcome.as_ref().err().filter(|error| before.as_ref() != Some(error)) {
            tracing::warn!("the listener {} keeps its old certificates: {error}", self.listener);
        }
        self.warn_of_dates(host.wall_time());
        outcome
    }

    async fn take_up(&self, host: &Host, contents: Contents) -> Result<(), SetupError> {
        let old = match &*self.state() {
            State { contents: known, .. } if *known == contents => return Ok(()),
            State { refused: Some((Some(known), error)), .. } if *known == contents => return Err(error.clone()),
            State { setup, .. } => setup.clone(),
        };
        let (listener, config) = (self.listener.clone(), self.config.clone());
        let made = host.aside(move || {
            let setup = Setup::new(&listener, &config, &contents)?;
            setup.check_succession(&old, &config)?;
            Ok::<_, SetupError>(State { setup: Arc::new(setup), contents, refused: None, has_warned_of_dates: false })
        });
        let state = made.await?;
        *self.state() = state;
        tracing::info!("the listener {} has reloaded its certificates", self.listener);
        Ok(())
    }

    fn warn_of_dates(&self, now: Timestamp) {
        let mut state = self.state();
        if let Some((problem, store)) = state.setup.bad_date(now).zip(self.config.keys.as_ref())
            && !std::mem::replace(&mut state.has_warned_of_dates, true)
        {
            tracing::warn!("{}", SetupError::in_store(store, problem));
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic ends the process")
    }
}
