//! [`RaftDriver`]: assembles the driver's parts, starts their tasks, and is the node's interface to them.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use super::active_controller::ActiveController;
use super::admin::{AdminService, QuorumView};
use super::authorizer::PeerAuthorizer;
use super::connector::Connector;
use super::context::DriverContext;
use super::dispatcher::Dispatcher;
use super::forwarder::Forwarder;
use super::joiner::Joiner;
use super::listener::ControllerListener;
use super::metadata_log::MetadataLog;
use super::prober::Prober;
use super::protocol::ControllerRequest;
use super::raft_client::{RaftClient, RaftStatus};
use super::request_queue::RequestQueue;
use super::startup::Startup;
use super::targets::Targets;
use super::writer::LogWriter;
use super::{ControllerClient, OpenError, QuorumFailure, client};
use crate::cluster::controller::{BrokerHeartbeat, ControllerError, EncodedCommand};
use crate::cluster::metadata::Image;
use crate::cluster::raft::RaftOpenError;
use crate::config::Config;
use crate::host::mailbox::Publisher;
use crate::host::{Host, Listener};
use crate::model::Uuid;
use crate::security::Security;

pub struct RaftDriver {
    context: Rc<DriverContext>,
    security: Arc<Security>,
    raft: Rc<RaftClient>,
    writer: Rc<LogWriter>,
    targets: Rc<Targets>,
    queue: Rc<RequestQueue>,
    forwarder: Rc<Forwarder>,
    authorizer: Rc<PeerAuthorizer>,
    admin: Rc<OnceCell<Box<dyn AdminService>>>,
}

impl RaftDriver {
    /// Replays the metadata log as far as it is known to be committed. `cluster` is the data directories' cluster id.
    pub async fn open(
        host: &Host,
        config: Arc<Config>,
        security: Arc<Security>,
        cluster: Option<Uuid>,
        host_name: &str,
    ) -> Result<Self, OpenError> {
        let (log, entries) = MetadataLog::open(host, &config, cluster.is_none()).await?;
        let context = DriverContext::new(host, config, log.raft_id(), host_name);
        let raft = RaftClient::new(&context, log, entries);
        let writer = LogWriter::new(&context, &raft);
        raft.loader().set_provisional_cluster_id(cluster.unwrap_or_default());
        if context.config.cluster.is_standalone && raft.member().is_blank() {
            raft.bootstrap(host.random_uuid(), vec![context.me.clone()]);
            writer.write_next().await.map_err(RaftOpenError::Io)?;
        }
        if !context.config.cluster.is_controller {
            // The node may still be a voter from when it was a controller.
            raft.abstain();
        }
        raft.replay()?;
        raft.check_address();
        let queue = RequestQueue::new(&context, &raft);
        let forwarder = Forwarder::new(&context, &raft, &queue);
        let authorizer = PeerAuthorizer::new(&context, &security, &raft, &queue);
        Ok(Self {
            context,
            security,
            raft,
            writer,
            targets: Rc::default(),
            queue,
            forwarder,
            authorizer,
            admin: Rc::default(),
        })
    }

    /// Starts the driver's tasks, which run until [`RaftDriver::stop`]. `listeners` are the bound sockets of the
    /// controller listeners, in the order of the settings.
    pub fn start(&self, listeners: Vec<Box<dyn Listener>>) -> ControllerClient {
        let Self { context, security, raft, writer, targets, queue, forwarder, authorizer, admin } = self;
        let (joiner, prober) = (Joiner::new(context, raft, targets), Prober::new(context, raft, queue));
        let dispatcher = Dispatcher::new(context, raft, targets, &joiner, queue, forwarder, &prober);
        let (client, inbox) = client::channel();
        writer.start();
        context.host.spawn(ActiveController::new(context, raft, queue).run());
        context.spawn(run_timer(raft.clone(), joiner.clone(), prober.clone()));
        context.spawn(follow_status(context.clone(), raft.clone(), joiner, prober));
        context.spawn(forwarder.clone().run(inbox));
        for (config, socket) in context.config.cluster.controller_listeners.iter().zip(listeners) {
            let listener = ControllerListener::new(config, context, security, raft, authorizer, &dispatcher, admin);
            context.spawn(listener.run(socket));
        }
        Connector::new(context, security, raft, targets, authorizer, &dispatcher).start();
        client
    }

    /// Lets admin clients use the controller listener, from when the node has caught up.
    pub fn serve_admin_clients<S: AdminService + 'static>(&self, service: impl FnOnce(QuorumView) -> S) {
        self.admin.get_or_init(|| Box::new(service(QuorumView(self.raft.clone()))));
    }

    /// Closes every link, and waits until the writer task has stopped.
    pub async fn stop(&self) {
        self.context.stop();
        self.writer.join().await;
    }

    /// Waits until the node is a member, and its image has everything that was committed before the call.
    pub async fn catch_up(&self) -> Result<Result<(), ControllerError>, QuorumFailure> {
        let result = self.startup().catch_up(&self.forwarder).await?;
        Ok(result.inspect(|()| self.authorizer.on_caught_up()))
    }

    /// What the node is waiting for, and what each other node has answered.
    pub fn describe_wait(&self) -> String {
        self.startup().describe_wait()
    }

    fn startup(&self) -> Startup<'_> {
        Startup::new(&self.context, &self.raft, &self.targets)
    }

    /// Sends the node's own heartbeat, which bypasses the queue of client requests. `Unfenced` unfences the node. When
    /// `ControlledShutdown` succeeds, every leadership that can move has moved. `Fenced` is the last heartbeat before
    /// shutdown.
    pub async fn heartbeat(&self, heartbeat: BrokerHeartbeat) -> Result<(), ControllerError> {
        self.forwarder.call(ControllerRequest::Decide(EncodedCommand::new(&heartbeat, false))).await
    }

    /// Transfers leadership to another voter, and stops running in elections.
    pub async fn step_down(&self) {
        self.raft.step_down().await;
    }

    /// Waits until `condition` holds. It may depend on the image, the leader and the links.
    pub async fn until(&self, condition: impl FnMut() -> bool) {
        self.context.until(condition).await;
    }

    /// Completes when the node hits a fatal quorum error.
    pub async fn failure(&self) -> QuorumFailure {
        self.context.failure().await
    }

    pub fn image(&self) -> Arc<Image> {
        self.raft.image()
    }

    /// Publishes every later image to `publishers`.
    pub fn publish_to(&self, publishers: Vec<Publisher<Arc<Image>>>) {
        self.raft.loader().publish_to(publishers);
    }

    /// The term of the leader, if there is one, and whether it is this node.
    pub fn leadership(&self) -> Option<(u64, bool)> {
        self.raft.leadership()
    }

    pub fn is_sole_voter(&self) -> bool {
        self.raft.member().is_sole_voter()
    }

    /// Whether this node and its connected peers are a majority of the voters.
    pub fn can_reach_majority(&self) -> bool {
        self.raft.can_reach_majority()
    }

    /// Whether this node's image is stalled on its disk while the cluster advances.
    pub fn is_lagging(&self) -> bool {
        self.raft.member().is_disk_stalled(self.context.host.now()) && !self.is_sole_voter()
    }
}

async fn run_timer(raft: Rc<RaftClient>, joiner: Rc<Joiner>, prober: Rc<Prober>) {
    loop {
        raft.tick().await;
        prober.fence_silent_nodes();
        joiner.retry_if_due();
    }
}

/// Acts on changes of Raft's status. Several changes may be seen as one.
async fn follow_status(context: Rc<DriverContext>, raft: Rc<RaftClient>, joiner: Rc<Joiner>, prober: Rc<Prober>) {
    let mut previous = RaftStatus::default();
    loop {
        context.until(|| raft.status() != previous).await;
        let status = raft.status();
        let has_first_entries = previous.applied == 0 && status.applied != 0;
        let has_lost_leader = previous.leader.is_some() && status.leader.is_none();
        if has_first_entries || has_lost_leader {
            joiner.announce();
        }
        if status.leader != previous.leader {
            prober.fence_silent_nodes();
        }
        if status.active_term.is_some() && status.active_term != previous.active_term {
            prober.suspect_disconnected_nodes();
            // The only member of a quorum has no timer, and its addresses may have changed.
            joiner.retry_if_due();
        }
        previous = status;
    }
}
