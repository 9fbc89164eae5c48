//! Binds a shard's ports, and accepts connections. On a listener with one port per node, shard 0 accepts them all and
//! spreads them over the cores, as Kafka's Acceptor does over its Processors.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::Shard;
use super::connection::ClientConnection;
use crate::config::{AdvertisedBrokers, Config};
use crate::host::mailbox::{self, Receiver, Sender};
use crate::host::{DetachedSocket, Host, Instant, Listener, LocalFuture, Socket, SocketOptions, yield_now};
use crate::metrics;
use crate::model::ShardId;
use crate::security::Authenticated;

/// The backoff after a failed accept, which most likely ran out of file descriptors.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);
/// While this many connections of a listener wait for their core, further ones stay in the listen backlog.
const QUEUED_CONNECTIONS_MAX: usize = 8;

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {host}:{port} for core {shard}: {cause}; {}", remedy(.cause))]
pub struct BindError {
    host: String,
    port: u16,
    shard: ShardId,
    cause: io::Error,
}

fn remedy(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::AddrInUse => {
            "stop the process that has the port, or change listeners or core.port.step, or set cores=1"
        }
        io::ErrorKind::PermissionDenied => "choose a port from 1024 on in listeners",
        _ => "name an address of this machine in listeners",
    }
}

/// A shard's bound ports, each with the name of its listener.
pub struct Ports(Vec<(Rc<str>, Box<dyn Listener>)>);

impl Ports {
    pub async fn bind(host: &Host, config: &Config, shard: ShardId, timeout: Duration) -> Result<Self, BindError> {
        let options = SocketOptions {
            send_buffer: config.socket_send_buffer_bytes,
            receive_buffer: config.socket_receive_buffer_bytes,
            backlog: config.socket_listen_backlog,
        };
        let mut ports = Vec::new();
        for listener in config.listeners.iter().filter(|listener| listener.is_bound_by(shard)) {
            let port = listener.port_of(shard, config.port_step);
            let bound =
                host.retry_while(io::ErrorKind::AddrInUse, timeout, || host.listen(&listener.host, port, options));
            let bound = bound.await.map_err(|cause| BindError { host: listener.host.clone(), port, shard, cause })?;
            ports.push((listener.name.as_str().into(), bound));
        }
        Ok(Self(ports))
    }
}

/// A connection that has just been accepted.
pub struct Accepted {
    pub peer: SocketAddr,
    /// Taken where it is accepted, so that connections are ordered alike on all cores.
    pub at: Instant,
    /// Counts it among its core's connections for as long as it is kept.
    _placement: Option<Arc<()>>,
}

type Queue = (Sender<(DetachedSocket, Accepted)>, Receiver<(DetachedSocket, Accepted)>);

/// For each listener with one port per node, each core's queue of new connections.
#[derive(Clone)]
pub struct AcceptQueues(Arc<[(String, Vec<Queue>)]>);

impl AcceptQueues {
    pub fn new(config: &Config, cores: usize) -> Self {
        let shared = config.listeners.iter().filter(|it| it.brokers == AdvertisedBrokers::Nodes && cores > 1);
        let queues = || (0..cores).map(|_| mailbox::queue(QUEUED_CONNECTIONS_MAX)).collect();
        Self(shared.map(|listener| (listener.name.clone(), queues())).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Shard {
    /// One task for each port of this shard, and for each listener whose connections it gets from shard 0.
    pub(super) fn acceptors<'a>(
        self: &'a Rc<Self>,
        ports: Ports,
        queues: &'a AcceptQueues,
    ) -> Vec<LocalFuture<'a, ()>> {
        let mut tasks = Vec::<LocalFuture<'a, ()>>::new();
        for (name, port) in ports.0 {
            let of_cores = queues.0.iter().find(|(listener, _)| **listener == *name).map(|(_, queues)| &queues[..]);
            tasks.push(Box::pin(self.accept(name, port, of_cores.unwrap_or_default())));
        }
        let shard = usize::from(self.api.broker.id.shard.0);
        for (name, of_cores) in &*queues.0 {
            tasks.push(Box::pin(self.take_over(name.as_str().into(), &of_cores[shard].1)));
        }
        tasks
    }

    async fn accept(self: &Rc<Self>, listener: Rc<str>, mut port: Box<dyn Listener>, cores: &[Queue]) {
        let placements = Vec::from_iter(cores.iter().map(|_| Arc::new(())));
        loop {
            let started = async {
                let (mut socket, peer) = poll_fn(|cx| port.poll_accept(cx)).await?;
                let core = self.least_loaded(&placements);
                let accepted =
                    Accepted { peer, at: self.host().now(), _placement: core.map(|it| placements[it].clone()) };
                match core {
                    Some(core) => _ = cores[core].0.send((socket.detach()?, accepted)).await,
                    None => self.start(&listener, socket, accepted).await,
                }
                io::Result::Ok(())
            };
            if let Err(error) = started.await {
                self.warn(format_args!("cannot accept a connection: {error}"));
                self.host().sleep(ACCEPT_BACKOFF).await;
            }
            self.limit_accept_rate(&listener).await;
            yield_now().await;
        }
    }

    /// Ties are broken at random. Clients open their connections in patterns, such as an idle one and then a busy one,
    /// so that taking turns could put all the busy ones on one core.
    fn least_loaded(&self, placements: &[Arc<()>]) -> Option<usize> {
        (0..placements.len()).min_by_key(|&core| (Arc::strong_count(&placements[core]), self.host().random()))
    }

    async fn take_over(self: &Rc<Self>, listener: Rc<str>, queue: &Receiver<(DetachedSocket, Accepted)>) {
        while let Ok((socket, accepted)) = queue.receive().await {
            self.start(&listener, socket(self.host()), accepted).await;
        }
    }

    async fn start(self: &Rc<Self>, listener: &Rc<str>, socket: Box<dyn Socket>, accepted: Accepted) {
        match self.admit(listener, accepted.peer) {
            Ok(handle) if self.api.broker.security.has_handshake(listener) => {
                let permit = self.acquire_handshake_permit(&handle).await;
                self.host().spawn(self.clone().run_handshake(listener.clone(), socket, accepted, handle, permit));
            }
            Ok(handle) => {
                let admitted = Authenticated::anonymous(socket);
                self.host()
                    .spawn(ClientConnection::new(self.clone(), listener.clone(), accepted, admitted, handle).run());
            }
            Err(reason) => {
                metrics::with(|meters| meters.refused_connections.add(1));
                self.warn(format_args!("{} is rejected: {reason}", accepted.peer));
            }
        }
        self.limit_open_files();
    }
}
