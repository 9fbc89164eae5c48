//! The blocking HTTP client for Ranger Admin and OAuth providers. Its TLS has the same stores and verification as the
//! node's other connections.

use std::io::{Read, Write};
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, TcpConnector, Transport, TransportAdapter,
};
use ureq::{Agent, Error};

/// It uses no proxy, follows no redirect, and keeps no connection. Without `tls` it supports only `http:`.
pub fn agent(tls: Option<Arc<ClientConfig>>, connect_timeout: Duration, read_timeout: Duration) -> Agent {
    let settings = Agent::config_builder()
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .max_idle_connections(0)
        .user_agent(concat!("ringmill/", env!("CARGO_PKG_VERSION")))
        .accept("application/json")
        .timeout_connect(Some(connect_timeout))
        .timeout_send_request(Some(read_timeout))
        .timeout_send_body(Some(read_timeout))
        .timeout_recv_response(Some(read_timeout))
        .timeout_recv_body(Some(read_timeout));
    let connector = ().chain(TcpConnector::default()).chain(Https(tls));
    Agent::with_parts(settings.build(), connector, DefaultResolver::default())
}

#[derive(Debug)]
struct Https(Option<Arc<ClientConfig>>);

impl<Plain: Transport> Connector<Plain> for Https {
    type Out = Box<dyn Transport>;

    fn connect(&self, details: &ConnectionDetails<'_>, plain: Option<Plain>) -> Result<Option<Self::Out>, Error> {
        let Some(plain) = plain.map(Transport::boxed) else { return Ok(None) };
        if !details.needs_tls() {
            return Ok(Some(plain));
        }
        let config = self.0.clone().ok_or(Error::TlsRequired)?;
        let host = details.uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned()).map_err(|_| Error::Tls("the host is no name or address"))?;
        let connection = ClientConnection::new(config, name).map_err(std::io::Error::other)?;
        let stream = StreamOwned::new(connection, TransportAdapter::new(plain, details.current_time.clone()));
        let buffers = LazyBuffers::new(details.config.input_buffer_size(), details.config.output_buffer_size());
        Ok(Some(Box::new(Encrypted { stream, buffers })))
    }
}

/// The handshake is part of the first write, and shares its timeout.
struct Encrypted {
    stream: StreamOwned<ClientConnection, TransportAdapter>,
    buffers: LazyBuffers,
}

impl std::fmt::Debug for Encrypted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Encrypted")
    }
}

impl Transport for Encrypted {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, len: usize, limit: NextTimeout) -> Result<(), Error> {
        self.stream.sock.set_timeout(limit);
        self.stream.write_all(&self.buffers.output()[..len])?;
        Ok(self.stream.flush()?)
    }

    fn await_input(&mut self, limit: NextTimeout) -> Result<bool, Error> {
        self.stream.sock.set_timeout(limit);
        let len = self.stream.read(self.buffers.input_append_buf())?;
        self.buffers.input_appended(len);
        Ok(len > 0)
    }

    /// Always false, so that no connection is pooled: polls are far apart.
    fn is_open(&mut self) -> bool {
        false
    }

    fn is_tls(&self) -> bool {
        true
    }
}
