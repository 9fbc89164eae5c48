//! What the tasks of a seat share, how it is opened and closed, and how it acts on what Raft has decided.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future;

use super::courier::Calls;
use super::dial::Targets;
use super::links::Links;
use super::probe::Suspects;
use super::protocol::Identity;
use super::revocation::Revoked;
use super::tray::Tray;
use super::{Client, Failure, OpenError, client};
use crate::cluster::controller::METADATA_TOPIC;
use crate::cluster::metadata::{self, Image, PEER_VERSIONS};
use crate::cluster::raft::{self, Address, Committed, Folder, Log, Member, Peer, Position, Timing};
use crate::config::Config;
use crate::host::mailbox::Publisher;
use crate::host::{Complaints, Event, Host, Instant, Listener, Signal};
use crate::model::Uuid;
use crate::security::Security;

const COMPLAINT_PAUSE: Duration = Duration::from_secs(5);
/// A transfer of the lead takes two round trips and two syncs, unless the heir is stopping too.
const HANDOVER_PATIENCE: Duration = Duration::from_millis(300);

pub struct Seat {
    pub(super) host: Host,
    pub(super) config: Arc<Config>,
    pub(super) security: Arc<Security>,
    pub(super) timing: Timing,
    pub(super) me: Peer,
    process: u64,
    pub(super) member: RefCell<Member>,
    pub(super) folder: Folder,
    /// What has been committed.
    image: RefCell<Arc<Image>>,
    publishers: RefCell<Vec<Publisher<Arc<Image>>>>,
    /// What the data folders or other nodes have said, until the log says it.
    pub(super) rumoured_cluster: Cell<Uuid>,
    pub(super) links: Links,
    pub(super) targets: Targets,
    pub(super) calls: Calls,
    pub(super) tray: Tray,
    pub(super) suspects: Suspects,
    pub(super) revoked: Revoked,
    status: Cell<Status>,
    /// Notified when the status or the links change, and for each errand and answer. Never for a mere heartbeat.
    pub(super) changed: Event,
    pub(super) has_write: Signal,
    pub(super) has_new_deadline: Signal,
    /// How many writes have failed, and why the last one did.
    pub(super) failed_writes: RefCell<(u64, String)>,
    pub(super) is_writer_running: Cell<bool>,
    /// Until then its image may lack ACLs that the cluster has.
    pub(super) has_caught_up: Cell<bool>,
    failure: RefCell<Option<Failure>>,
    is_stopped: Cell<bool>,
    complaints: Complaints,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Status {
    term: u64,
    leader: Option<u64>,
    reign: Option<u64>,
    applied: u64,
    confirmed: u64,
    lags: bool,
}

impl Seat {
    /// Replays the metadata log as far as it is known to be committed. `cluster` is what the data folders belong to.
    pub async fn open(
        host: &Host,
        config: Arc<Config>,
        security: Arc<Security>,
        cluster: Option<Uuid>,
        host_name: &str,
    ) -> Result<Rc<Self>, OpenError> {
        let (folder, log) = open_folder(host, &config, cluster.is_none()).await?;
        let timing =
            Timing { election_min: config.cluster.election_timeout, election_max: config.cluster.fetch_timeout };
        let timing = Timing { election_max: timing.election_max.max(timing.election_min * 3 / 2), ..timing };
        let (raft_id, address) = (folder.raft_id(), own_address(&config, host_name));
        let seat = Rc::new(Self {
            host: host.clone(),
            me: Peer { node: config.node_id, raft_id, address, ..Peer::default() },
            config,
            security,
            timing,
            process: host.random(),
            member: RefCell::new(Member::new(raft_id, log, timing, host.random(), host.now())),
            folder,
            image: RefCell::default(),
            publishers: RefCell::default(),
            rumoured_cluster: Cell::new(cluster.unwrap_or_default()),
            links: Links::new(),
            targets: Targets::default(),
            calls: Calls::default(),
            tray: Tray::default(),
            suspects: Suspects::default(),
            revoked: Revoked::default(),
            status: Cell::default(),
            changed: Event::default(),
            has_write: Signal::default(),
            has_new_deadline: Signal::default(),
            failed_writes: RefCell::default(),
            is_writer_running: Cell::new(false),
            has_caught_up: Cell::new(false),
            failure: RefCell::default(),
            is_stopped: Cell::new(false),
            complaints: Complaints::every(COMPLAINT_PAUSE),
        });
        if seat.config.cluster.is_alone && seat.member.borrow().is_blank() {
            seat.found(host.random_uuid(), vec![seat.me.clone()]);
            seat.write_next().await.map_err(raft::OpenError::Io)?;
        }
        if !seat.config.cluster.is_controller {
            // It may still have a vote from the time when it was one.
            seat.member.borrow_mut().abstain(Duration::MAX);
        }
        seat.replay()?;
        Ok(seat)
    }

    /// Starts the seat's tasks, which run until [`Seat::stop`].
    pub fn start(self: &Rc<Self>, listener: Option<Box<dyn Listener>>) -> Client {
        let (client, inbox) = client::channel();
        self.is_writer_running.set(true);
        self.host.spawn(self.clone().write());
        self.host.spawn(self.clone().run_desk());
        self.spawn(async |seat| seat.keep_time().await);
        self.spawn(async |seat| seat.run_errands(inbox).await);
        if let Some(listener) = listener {
            self.spawn(async |seat| seat.keep_door(listener).await);
        }
        self.dial_targets();
        client
    }

    /// Closes every link, and waits until the folder is left alone.
    pub async fn stop(&self) {
        self.is_stopped.set(true);
        self.has_write.raise();
        self.changed.notify();
        self.changed.until(|| !self.is_writer_running.get()).await;
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.is_stopped.get()
    }

    /// For work that may be dropped at any point.
    pub(super) fn spawn(self: &Rc<Self>, work: impl AsyncFnOnce(&Rc<Self>) + 'static) {
        let seat = self.clone();
        self.host.spawn(async move {
            seat.unless_stopped(work(&seat)).await;
            // The event holds on to each task that has waited for it, until it is notified.
            seat.changed.notify();
        });
    }

    pub(super) async fn unless_stopped(&self, work: impl Future<Output = ()>) {
        future::or(self.changed.until(|| self.is_stopped()), work).await;
    }

    /// Waits until `holds`, which may depend on the image, the leader and the links.
    pub async fn until(&self, holds: impl FnMut() -> bool) {
        self.changed.until(holds).await;
    }

    pub fn image(&self) -> Arc<Image> {
        self.image.borrow().clone()
    }

    /// From now on each new image goes to these.
    pub fn publish_to(&self, publishers: Vec<Publisher<Arc<Image>>>) {
        self.publishers.replace(publishers);
    }

    pub(super) fn cluster_id(&self) -> Uuid {
        Some(self.image.borrow().cluster_id()).filter(|&id| id != Uuid::ZERO).unwrap_or(self.rumoured_cluster.get())
    }

    pub(super) fn identity(&self) -> Identity {
        let (Peer { node, raft_id, .. }, (version_min, version_max)) = (&self.me, PEER_VERSIONS.into_inner());
        let (cluster, process) = (self.cluster_id(), self.process);
        Identity { cluster, node: *node, raft_id: *raft_id, process, version_min, version_max, is_forbidden: false }
    }

    /// The term of the leader, if there is one, and whether it is this node.
    pub fn leadership(&self) -> Option<(u64, bool)> {
        let member = self.member.borrow();
        member.leader().map(|_| (member.term(), member.leads()))
    }

    pub fn is_sole_voter(&self) -> bool {
        self.member.borrow().is_sole_voter()
    }

    /// Whether the cluster goes on while this node's image stands still.
    pub fn is_left_behind(&self) -> bool {
        self.member.borrow().lags_for_its_disk(self.host.now()) && !self.is_sole_voter()
    }

    /// Completes if the node cannot stay in its cluster.
    pub async fn failure(&self) -> Failure {
        self.changed.until(|| self.failure.borrow().is_some()).await;
        self.failure.borrow().clone().expect("we have waited for it")
    }

    pub(super) fn fail(&self, failure: Failure) {
        self.failure.borrow_mut().get_or_insert(failure);
        self.changed.notify();
    }

    /// Lets another voter lead, and stands for no more elections.
    pub async fn step_down(self: &Rc<Self>) {
        let (image, roster) = (self.image(), self.member.borrow().roster().clone());
        let stays = |id| {
            let node = roster.member(id).and_then(|peer| image.node(peer.node));
            self.links.to(id).is_some() && node.is_none_or(|node| node.standing != metadata::Standing::Leaving)
        };
        let has_heir = self.with_member(|member, _| {
            member.abstain(Duration::MAX);
            member.hand_over(stays)
        });
        if has_heir {
            let is_done = || self.leadership().is_some_and(|(_, is_ours)| !is_ours);
            self.host.until(self.host.now() + HANDOVER_PATIENCE, self.changed.until(is_done)).await;
        }
    }

    /// Gives the member an input, and acts on what comes of it.
    pub(super) fn with_member<T>(self: &Rc<Self>, input: impl FnOnce(&mut Member, Instant) -> T) -> T {
        let deadline = self.member.borrow().deadline();
        let outcome = input(&mut self.member.borrow_mut(), self.host.now());
        self.carry_messages();
        if let Err(failure) = self.replay() {
            // Nothing may be built on an image that has missed an entry.
            self.is_stopped.set(true);
            self.fail(failure);
        }
        if self.member.borrow().has_write() || self.is_snapshot_due() {
            self.has_write.raise();
        }
        if self.member.borrow().deadline() != deadline {
            self.has_new_deadline.raise();
        }
        self.note_status();
        outcome
    }

    fn replay(&self) -> Result<(), Failure> {
        let committed = self.member.borrow_mut().take_committed();
        if committed.is_empty() || self.is_stopped() {
            return Ok(());
        }
        let mut image = Image::clone(&self.image.borrow());
        for each in committed {
            let data = match each {
                Committed::Entry(data) => data,
                Committed::Snapshot(data) => {
                    image = Image::default();
                    data
                }
            };
            image.replay_stored(&data)?;
        }
        self.image.replace(Arc::new(image));
        self.publishers.borrow().iter().for_each(|publisher| publisher.publish(self.image()));
        Ok(())
    }

    fn note_status(self: &Rc<Self>) {
        let status = Status::of(&self.member.borrow(), self.host.now());
        let former = self.status.replace(status);
        if status == former {
            return;
        }
        self.changed.notify();
        self.dial_targets();
        if (status.leader, status.term) != (former.leader, former.term) {
            self.log_leader(status, former);
        }
        if former.applied == 0 && status.applied != 0 || former.leader.is_some() && status.leader.is_none() {
            self.announce();
        }
        if status.reign.is_some() && former.reign.is_none() {
            self.suspect_the_absent();
        }
    }

    fn log_leader(&self, status: Status, former: Status) {
        let member = self.member.borrow();
        match status.leader.map(|leader| member.roster().member(leader)) {
            _ if member.is_sole_voter() => {}
            Some(Some(leader)) => tracing::info!("node {} is the controller in term {}", leader.node, status.term),
            None if former.leader.is_some() => tracing::info!("the controller of term {} is gone", former.term),
            _ => {}
        }
    }

    /// Logs what another node or a stranger has caused, at a bounded rate.
    pub(super) fn complain(&self, complaint: fmt::Arguments<'_>) {
        self.complaints.log(&self.host, complaint);
    }
}

impl Status {
    fn of(member: &Member, now: Instant) -> Self {
        let Position { index: applied, .. } = member.applied();
        let (term, leader, reign) = (member.term(), member.leader(), member.reign());
        Self { term, leader, reign, applied, confirmed: member.confirmed(), lags: member.lags_for_its_disk(now) }
    }
}

/// A node that has others to learn from gives up a damaged log, and with it its Raft id and all that it has promised.
async fn open_folder(host: &Host, config: &Config, is_new: bool) -> Result<(Folder, Log), raft::OpenError> {
    let (path, has_others) = (config.metadata_log_dir.join(METADATA_TOPIC), !config.cluster.is_alone);
    match Folder::open(host, &path, config.node_id, is_new || has_others).await {
        Err(raft::OpenError::Damaged { path: file, .. } | raft::OpenError::Missing(file)) if has_others => {
            let aside = Folder::set_aside(host, &path).await?;
            let (file, aside) = (file.display(), aside.display());
            tracing::warn!("{file} is damaged or lost; its folder is now {aside}, and the metadata is fetched anew");
            Folder::open(host, &path, config.node_id, true).await
        }
        opened => opened,
    }
}

fn own_address(config: &Config, host_name: &str) -> Address {
    let cluster = &config.cluster;
    match (cluster.voters.iter().find(|voter| voter.id == config.node_id), &cluster.controller_listener) {
        (Some(voter), Some(_)) => Address { host: voter.host.clone(), port: voter.port },
        (None, Some(listener)) if cluster.is_controller => {
            let host = if listener.advertised_host.is_empty() { host_name } else { &listener.advertised_host };
            Address { host: host.into(), port: listener.advertised_port }
        }
        _ => Address::default(),
    }
}
