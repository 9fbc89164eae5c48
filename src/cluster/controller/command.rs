//! What can be asked of the controller, in a form that travels between nodes.

use bytes::Bytes;

use super::acls::{CreateAcls, DeleteAcls};
use super::creation::{AddPartitions, CreateTopics};
use super::deletion::DeleteTopics;
use super::leadership::{ChangeIsr, ElectLeaders, RenewEpoch, ReportLogs, StepAside};
use super::membership::{Heartbeat, Registration, Unregister};
use super::quotas::AlterQuotas;
use super::reassignment::Reassign;
use super::scram::{AlterScramUsers, SeedScramUsers};
use super::settings::AlterSettings;
use super::{Controller, Draft, Refusal};
use crate::cluster::metadata::Record;
use crate::host::Instant;
use crate::model::ProducerId;
use crate::protocol::wire::{Wire, from_bytes, message, to_bytes};

/// The version in which every kind of command, and its reply, is written so far.
const VERSION: i16 = 0;
const PRODUCER_ID_BLOCK: i64 = 1000;

/// One for each change of a request, in their order.
pub type Outcomes<T> = Vec<Result<T, Refusal>>;

/// What becomes of a command on a full disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// It passes, because it leaves the metadata no larger, or the cluster cannot go on without it.
    Vital,
    /// It may be what frees the disk, and so passes within a small allowance.
    Helpful,
    /// It is refused.
    Ordinary,
    /// It is decided on a draft of its own, which is never committed.
    Trial,
}

pub trait Command: Wire {
    type Reply: Wire;

    /// A refusal leaves the draft as it was.
    fn decide(self, controller: &mut Controller, now: Instant, draft: &mut Draft) -> Result<Self::Reply, Refusal>;
}

/// A command's number in an [`Order`].
pub trait Numbered: Command {
    const KIND: i16;
}

message! {
    /// Any command, encoded.
    #[derive(Eq)]
    pub struct Order {
        kind: i16,
        version: i16,
        validate_only: bool,
        body: Bytes,
    }

    /// A block of ids that nobody has had before. If the reply is lost, so is the block.
    pub struct AllocateProducerIds {}
}

macro_rules! commands {
    ($($kind:literal $command:ident $urgency:ident,)*) => {
        $(impl Numbered for $command {
            const KIND: i16 = $kind;
        })*

        impl Order {
            pub fn urgency(&self) -> Urgency {
                match self.kind {
                    $($kind if !self.validate_only => Urgency::$urgency,)*
                    _ => Urgency::Trial,
                }
            }
        }

        impl Controller {
            /// Adds the order's changes to `draft`. The reply must wait until the draft is committed, even if this
            /// order added nothing: it may rest on what others added.
            pub fn decide(&mut self, now: Instant, draft: &mut Draft, order: &Order) -> Bytes {
                match (order.kind, order.version) {
                    $(($kind, VERSION) => self.decide_as::<$command>(now, draft, order),)*
                    (kind, version) => Order::refusal(Refusal::Incompatible(format!(
                        "the controller does not know command {kind} in version {version}"
                    ))),
                }
            }
        }
    };
}

commands! {
    0 Registration Vital,
    1 Heartbeat Vital,
    2 Unregister Vital,
    3 ChangeIsr Vital,
    4 RenewEpoch Vital,
    5 StepAside Vital,
    6 ReportLogs Vital,
    7 AllocateProducerIds Vital,
    8 CreateTopics Ordinary,
    9 AddPartitions Ordinary,
    10 DeleteTopics Vital,
    11 AlterSettings Helpful,
    12 ElectLeaders Vital,
    13 Reassign Helpful,
    14 CreateAcls Helpful,
    15 DeleteAcls Vital,
    16 AlterQuotas Helpful,
    20 AlterScramUsers Helpful,
    21 SeedScramUsers Vital,
}

impl Order {
    pub fn new<C: Numbered>(command: &C, validate_only: bool) -> Self {
        Self { kind: C::KIND, version: VERSION, validate_only, body: to_bytes(command, VERSION).into() }
    }

    /// The reply that refuses an order of any kind.
    pub fn refusal(refusal: Refusal) -> Bytes {
        to_bytes(&Err::<(), _>(refusal), VERSION).into()
    }

    pub fn read_reply<C: Command>(reply: &[u8]) -> Result<C::Reply, Refusal> {
        let unreadable = |error| Refusal::Incompatible(format!("cannot read the controller's reply: {error}"));
        from_bytes(reply, VERSION).map_err(unreadable)?
    }
}

impl Controller {
    fn decide_as<C: Command>(&mut self, now: Instant, draft: &mut Draft, order: &Order) -> Bytes {
        let command = from_bytes::<C>(&order.body, order.version);
        let command = command.map_err(|error| Refusal::InvalidRequest(format!("cannot read the command: {error}")));
        to_bytes(&command.and_then(|command| command.decide(self, now, draft)), order.version).into()
    }
}

impl Command for AllocateProducerIds {
    /// The first id, and the one after the last.
    type Reply = (i64, i64);

    fn decide(self, _: &mut Controller, _: Instant, draft: &mut Draft) -> Result<(i64, i64), Refusal> {
        let ProducerId(first) = draft.image().next_producer_id();
        let end = first.strict_add(PRODUCER_ID_BLOCK);
        draft.push(Record::NextProducerId(ProducerId(end)));
        Ok((first, end))
    }
}
