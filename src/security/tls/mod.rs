//! TLS on a listener, for the connections that it accepts and those that are dialled to it on other nodes.

use std::sync::Arc;

use super::Principal;
use crate::config::{Store, TlsConfig};
use crate::host::{Host, Socket};

#[derive(Debug, thiserror::Error)]
#[error("TLS is not served yet")]
pub struct TlsError;

#[derive(Debug, thiserror::Error)]
#[error("TLS is not served yet")]
pub struct SetupError;

pub struct Tls;

impl Tls {
    pub async fn load(_host: &Host, _listener: &str, _config: &TlsConfig) -> Result<Self, SetupError> {
        Err(SetupError)
    }

    /// It has no time limit of its own, and may be dropped at any point.
    pub async fn accept(
        &self,
        _host: &Host,
        _socket: Box<dyn Socket>,
    ) -> Result<(Box<dyn Socket>, Principal), TlsError> {
        Err(TlsError)
    }

    pub async fn connect(
        &self,
        _host: &Host,
        _socket: Box<dyn Socket>,
        _server_name: &str,
    ) -> Result<Box<dyn Socket>, TlsError> {
        Err(TlsError)
    }
}

/// For a client that blocks. Without a trust store it trusts the machine's authorities.
pub fn client_config(
    _trust: Option<&Store>,
    _keys: Option<&Store>,
    _checks_host_name: bool,
) -> Result<Arc<rustls::ClientConfig>, SetupError> {
    Err(SetupError)
}
