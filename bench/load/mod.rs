//! The load generator: a topic with its clients, which one thread drives in turns.

mod backlog;
mod callers;
mod consumer;
mod list_offsets;
mod offset_commit;
mod payload;
mod producer_connection;
mod producers;
mod share_group;
mod template;
mod transactions;
mod turn;
mod txn_producer;
mod work;
mod writers;

use std::net::SocketAddr;
use std::rc::Rc;

use anyhow::{Context, Result};
use nix::sys::epoll::{Epoll, EpollCreateFlags};
use ringmill::internal::Offset;

use super::client::{self, Connection, SecuredListener, eventually};
use super::topic::{Leader, Topic};
use super::traffic::{RequestType, Traffic};
pub use backlog::{BACKLOG_MEMORY_BYTES, Backlog, WRITTEN as BACKLOG_BYTES};
use consumer::Consumer;
use producers::Producers;
use share_group::ShareGroup;
pub use template::batch_bytes;
use transactions::Transactions;
use turn::Clients;
pub use turn::{Pace, Plan, TurnResult};

pub struct Load {
    pub traffic: Traffic,
    /// The bare server has none.
    topic: Option<Topic>,
    backlog: Option<Topic>,
    share_groups: Vec<ShareGroup>,
    clients: Clients,
}

fn new_epoll() -> Result<Rc<Epoll>> {
    Ok(Rc::new(Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?))
}

fn connect(leader: &Leader, secured_listener: Option<&SecuredListener>) -> Result<Connection> {
    secured_listener.map_or_else(|| client::connect(leader.address), SecuredListener::open)
}

impl Load {
    /// Creates a topic and connects to it. A backlog is written now.
    pub fn new(address: SocketAddr, traffic: &Traffic) -> Result<Self> {
        Self::through(address, None, traffic)
    }

    /// Like [`Self::new`], with clients that use the secured listener of a standalone broker.
    pub fn through(address: SocketAddr, secured_listener: Option<&SecuredListener>, traffic: &Traffic) -> Result<Self> {
        let topic = Topic::create(address, traffic.partitions, traffic.replicas, &traffic.topic_settings())?;
        let (epoll, leaders) = (new_epoll()?, topic.leaders()?);
        let connect = |leader: &Leader| connect(leader, secured_listener);
        let mut clients = match traffic.request {
            RequestType::Produce if traffic.transactional => {
                Clients::new(epoll.clone(), Transactions::open(epoll, &topic, &leaders, traffic)?)
            }
            RequestType::Produce => {
                Clients::new(epoll.clone(), Producers::open(epoll, &topic, &leaders, connect, traffic)?)
            }
            RequestType::OffsetCommit => Clients::new(epoll.clone(), offset_commit::open(&epoll, &topic, traffic)?),
            RequestType::ListOffsets => {
                Clients::new(epoll.clone(), list_offsets::open(&epoll, &topic, &leaders, traffic)?)
            }
        };
        let mut share_groups = Vec::new();
        for number in 0..traffic.groups {
            if traffic.is_share() {
                share_groups.push(ShareGroup::create(&topic, number, traffic.consumers)?);
            } else if traffic.from_follower {
                clients.add_group(vec![Consumer::open_at_follower(&topic)?])?;
            } else {
                clients.add_group(Consumer::open_group(&topic, &leaders, connect, traffic)?)?;
            }
        }
        let mut backlog = None;
        if traffic.has_backlog() {
            let bulk = Traffic { replicas: traffic.replicas, ..Traffic::bulk() };
            let mut filling = Self::new(address, &bulk)?;
            filling.run(Plan::filling(backlog::WRITTEN)).and_then(|_| filling.audit())?;
            clients.add_backlog(filling.open_backlog(secured_listener)?)?;
            backlog = filling.topic;
        }
        Ok(Self { traffic: traffic.clone(), topic: Some(topic), backlog, share_groups, clients })
    }

    /// Sends the same requests to the bare server. It has no consumers, so latency ends at the acknowledgement.
    pub fn on_bare(address: SocketAddr, traffic: &Traffic) -> Result<Self> {
        let epoll = new_epoll()?;
        let clients = Clients::new(epoll.clone(), Producers::open_bare(epoll, address, traffic)?);
        Ok(Self { traffic: traffic.clone(), topic: None, backlog: None, share_groups: Vec::new(), clients })
    }

    pub fn topic(&self) -> Result<&Topic> {
        self.topic.as_ref().context("the bare server has no topic")
    }

    pub fn backlog_topic(&self) -> Option<&Topic> {
        self.backlog.as_ref()
    }

    /// Connects consumers that read this load's topic from its start.
    pub fn open_backlog(&self, secured_listener: Option<&SecuredListener>) -> Result<Backlog> {
        let (topic, traffic) = (self.topic()?, Traffic { consumers: backlog::CONSUMERS, ..self.traffic.clone() });
        let connect = |leader: &Leader| connect(leader, secured_listener);
        Consumer::open_group(topic, &topic.leaders()?, connect, &traffic).map(Backlog::new)
    }

    /// The share groups have members only during `act`, so it must enclose each [`Self::run`] of a load that has any.
    pub fn with_share_consumers<T>(&mut self, act: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.share_groups.iter().try_for_each(|group| self.clients.add_share_group(group.join()?))?;
        let result = act(self)?;
        self.clients.leave_share_groups().map(|()| result)
    }

    /// Returns once all that was sent is acknowledged, and every group has read exactly that.
    pub fn run(&mut self, plan: Plan) -> Result<TurnResult> {
        self.clients.run(plan)
    }

    pub fn end_offsets(&self) -> Result<Vec<Offset>> {
        self.topic.as_ref().map_or(Ok(Vec::new()), Topic::end_offsets)
    }

    /// Checks that each partition ends where what was acknowledged does.
    pub fn audit(&self) -> Result<()> {
        let Some(topic) = &self.topic else { return Ok(()) };
        let audit = || topic.audit(|index| self.clients.offsets_taken(index));
        // The last markers follow the replies.
        if self.traffic.transactional { eventually(audit) } else { audit() }
    }

    pub fn delete(self) -> Result<()> {
        drop(self.clients);
        self.share_groups.iter().try_for_each(ShareGroup::delete)?;
        self.topic.iter().chain(&self.backlog).try_for_each(Topic::delete)
    }
}
