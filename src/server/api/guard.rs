//! Asks the authorizer for a caller. `docs/security.md` lists what each request needs.
//!
//! To *need* a right is an access: it is audited, and its denial is logged. To *probe* one leaves no trace.

use std::cell::Cell;
use std::time::Duration;

use super::code::{self, Code};
use super::routing::TopicRef;
use super::verdicts::{Asked, Keeper};
use super::{Api, Call, Caller};
use crate::host::Instant;
use crate::metrics;
use crate::model::TopicName;
use crate::replica::manager::{Broker, Limits};
pub(super) use crate::security::Operation::*;
pub(super) use crate::security::ResourceKind::{Cluster, Group, Topic, TransactionalId};
use crate::security::{CLUSTER_NAME, Operation, Question, ResourceKind};

/// A shard logs one denial in this time, and counts the others.
const LOG_PAUSE: Duration = Duration::from_secs(1);

/// What the checks of one shard share.
pub struct Guard {
    /// There is no authorizer.
    is_open: bool,
    keeper: Keeper,
    next_log: Cell<Instant>,
    unlogged: Cell<u64>,
}

impl Guard {
    pub fn new(broker: &Broker, limits: &Limits) -> Self {
        Self {
            is_open: broker.config.authorizer.class.is_none(),
            keeper: Keeper::new(limits.verdict_bytes),
            next_log: Cell::default(),
            unlogged: Cell::default(),
        }
    }

    pub fn is_open(&self) -> bool {
        self.is_open
    }

    fn log_denial(&self, now: Instant, &Question { principal, address, operation, kind, name }: &Question<'_>) {
        if now < self.next_log.get() {
            return self.unlogged.update(|count| count + 1);
        }
        self.next_log.set(now + LOG_PAUSE);
        let others = match self.unlogged.take() {
            0 => String::new(),
            count => format!("; {count} earlier denials were not logged"),
        };
        let name = TopicName::clip(name);
        tracing::warn!("{principal} at {address} is denied {operation:?} on the {kind:?} {name:?}{others}");
    }
}

impl Api {
    /// The code of a refusal names only the kind of the resource, whether that exists or not.
    pub(super) fn need(
        &self,
        caller: &Caller,
        operation: Operation,
        kind: ResourceKind,
        name: &str,
    ) -> Result<(), Code> {
        if self.guard.is_open || self.recall(caller, Asked(operation, kind, name)) { Ok(()) } else { Err(denial(kind)) }
    }

    /// Rights go by name, so an id that has none is refused as unknown.
    pub(super) fn need_on_topic(&self, caller: &Caller, operation: Operation, topic: TopicRef<'_>) -> Result<(), Code> {
        match topic {
            _ if self.guard.is_open => Ok(()),
            TopicRef::Name(name) => self.need(caller, operation, Topic, name),
            TopicRef::Id(id) => {
                self.broker.catch_up();
                let topic = self.broker.topic_by_id(id).ok_or(code::UNKNOWN_TOPIC_ID)?;
                self.need(caller, operation, Topic, topic.metadata.name.as_str())
            }
        }
    }

    fn recall(&self, caller: &Caller, asked: Asked<'_>) -> bool {
        self.broker.catch_up();
        let stamp = (self.broker.changes(), self.broker.security.authorizer.version());
        let decide = || {
            let (broker, denials) = (&self.broker, &mut *caller.denials.borrow_mut());
            let (image, now) = (broker.applied_image(), broker.host.wall_time());
            broker.security.authorizer.decide_within(denials, image.acls(), &caller.question(asked), now)
        };
        let is_allowed = self.guard.keeper.apply(&caller.verdicts, stamp, asked, decide);
        if !is_allowed {
            metrics::with(|meters| meters.denials.add(1));
            self.guard.log_denial(self.broker.host.now(), &caller.question(asked));
        }
        is_allowed
    }
}

impl Caller {
    fn question<'a>(&'a self, Asked(operation, kind, name): Asked<'a>) -> Question<'a> {
        Question { principal: self.principal(), address: self.address, operation, kind, name }
    }
}

impl Call {
    pub(super) fn need(&self, operation: Operation, kind: ResourceKind, name: &str) -> Result<(), Code> {
        self.api.need(&self.caller, operation, kind, name)
    }

    pub(super) fn need_cluster(&self, operation: Operation) -> Result<(), Code> {
        self.need(operation, Cluster, CLUSTER_NAME)
    }

    /// Takes the topics out of a request on which the caller lacks the right.
    pub(super) fn take_forbidden<T>(&self, operation: Operation, topics: &mut Vec<T>, name: fn(&T) -> &str) -> Vec<T> {
        topics.extract_if(.., |topic| self.need(operation, Topic, name(topic)).is_err()).collect()
    }

    /// For what a reply lists or leaves out.
    pub(super) fn probe(&self, operation: Operation, kind: ResourceKind, name: &str) -> bool {
        let (broker, question) = (&self.api.broker, self.caller.question(Asked(operation, kind, name)));
        let decide =
            || broker.security.authorizer.decide(broker.applied_image().acls(), &question, broker.host.wall_time());
        self.api.guard.is_open || decide().is_allowed()
    }

    /// For a right on the cluster that stands in for another: its use is an access, and its lack is no news.
    pub(super) fn is_exempt_by(&self, operation: Operation) -> bool {
        self.probe(operation, Cluster, CLUSTER_NAME) && self.need_cluster(operation).is_ok()
    }

    pub(super) fn probe_any(&self, operation: Operation, kind: ResourceKind) -> bool {
        let (broker, question) = (&self.api.broker, self.caller.question(Asked(operation, kind, "")));
        broker.security.authorizer.allows_on_some(broker.applied_image().acls(), &question)
    }

    /// A reply's "authorized operations": a bit for the number of each (KIP-430).
    pub(super) fn operations(&self, kind: ResourceKind, name: &str) -> i32 {
        let possible: &[Operation] = match kind {
            Topic => &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs],
            Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Cluster if !self.probe(Describe, Cluster, name) => &[],
            Cluster => &[Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite],
            TransactionalId => &[Write, Describe],
        };
        possible.iter().filter(|&&it| self.probe(it, kind, name)).map(|&it| 1 << it as i32).sum()
    }
}

fn denial(kind: ResourceKind) -> Code {
    match kind {
        Topic => code::TOPIC_AUTHORIZATION_FAILED,
        Group => code::GROUP_AUTHORIZATION_FAILED,
        Cluster => code::CLUSTER_AUTHORIZATION_FAILED,
        TransactionalId => code::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    }
}
