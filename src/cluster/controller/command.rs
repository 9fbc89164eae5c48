//! Controller commands, and their encoding for forwarding between nodes.

use bytes::Bytes;

use super::acls::{CreateAcls, DeleteAcls};
use super::balancer::{self, ReportLoad};
use super::cluster_id::SetClusterId;
use super::creation::{AddPartitions, CreateTopics};
use super::delegation_tokens::{self, ChangeTokenExpiry, CreateDelegationToken};
use super::deletion::DeleteTopics;
use super::fsync_promises::AlterFsyncPromises;
use super::leadership::{AlterPartition, BumpLeaderEpoch, ElectLeaders, ReportLogEnds, ReportReplicaFaults};
use super::membership::{BrokerHeartbeat, BrokerRegistration, UnregisterBroker};
use super::quotas::AlterQuotas;
use super::reassignment::Reassign;
use super::scram::{AlterScramUsers, SeedScramUsers};
use super::settings::{AlterGroupSettings, AlterSettings};
use super::{Controller, ControllerError, MetadataDelta};
use crate::cluster::metadata::Record;
use crate::host::Instant;
use crate::model::ProducerId;
use crate::protocol::wire::{Wire, from_bytes, message, to_bytes};

/// The only version of every command and reply so far.
const VERSION: i16 = 0;
const PRODUCER_ID_BLOCK: i64 = 1000;

/// One result for each change in a request, in request order.
pub type ChangeResults<T> = Vec<Result<T, ControllerError>>;

/// How a command is treated when the metadata disk is full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskFullPolicy {
    /// Allowed, because it does not grow the metadata or the cluster cannot run without it.
    Allow,
    /// Allowed within a small reserve, because it may be what frees the disk.
    AllowFromReserve,
    /// Rejected.
    Reject,
    /// Decided on a separate delta, which is never committed.
    ValidateOnly,
}

pub trait Command: Wire {
    type Reply: Wire;

    /// An error leaves the delta unchanged.
    fn decide(
        self,
        controller: &mut Controller,
        now: Instant,
        delta: &mut MetadataDelta,
    ) -> Result<Self::Reply, ControllerError>;
}

/// A command with the number that identifies it in an [`EncodedCommand`].
pub trait TaggedCommand: Command {
    const KIND: i16;
}

message! {
    /// Any command, encoded.
    #[derive(Eq)]
    pub struct EncodedCommand {
        kind: i16,
        version: i16,
        validate_only: bool,
        body: Bytes,
    }

    /// Allocates a block of unused producer ids. If the reply is lost, the block is lost too.
    pub struct AllocateProducerIds {}
}

macro_rules! commands {
    ($($kind:literal $command:ident $policy:ident,)*) => {
        $(impl TaggedCommand for $command {
            const KIND: i16 = $kind;
        })*

        impl EncodedCommand {
            pub fn name(&self) -> &'static str {
                match self.kind {
                    $($kind => stringify!($command),)*
                    _ => "an unknown command",
                }
            }

            pub fn disk_full_policy(&self) -> DiskFullPolicy {
                match self.kind {
                    $($kind if !self.validate_only => DiskFullPolicy::$policy,)*
                    _ => DiskFullPolicy::ValidateOnly,
                }
            }
        }

        impl Controller {
            /// Adds the command's changes to `delta`. The reply must wait until the delta is committed, even if this
            /// command added nothing, because it may depend on earlier commands in the delta.
            pub fn decide(&mut self, now: Instant, delta: &mut MetadataDelta, encoded: &EncodedCommand) -> Bytes {
                match (encoded.kind, encoded.version) {
                    $(($kind, VERSION) => self.decide_as::<$command>(now, delta, encoded),)*
                    (kind, version) => EncodedCommand::rejection(ControllerError::Incompatible(format!(
                        "the controller does not know command {kind} in version {version}"
                    ))),
                }
            }
        }
    };
}

commands! {
    0 BrokerRegistration Allow,
    1 BrokerHeartbeat Allow,
    2 UnregisterBroker Allow,
    3 AlterPartition Allow,
    4 BumpLeaderEpoch Allow,
    5 ReportReplicaFaults Allow,
    6 ReportLogEnds Allow,
    7 AllocateProducerIds Allow,
    8 CreateTopics Reject,
    9 AddPartitions Reject,
    10 DeleteTopics Allow,
    11 AlterSettings AllowFromReserve,
    12 ElectLeaders Allow,
    13 Reassign AllowFromReserve,
    14 CreateAcls AllowFromReserve,
    15 DeleteAcls Allow,
    16 AlterQuotas AllowFromReserve,
    17 AlterGroupSettings AllowFromReserve,
    18 AlterFsyncPromises Reject,
    20 AlterScramUsers AllowFromReserve,
    21 SeedScramUsers Allow,
    22 SetClusterId Allow,
    25 ReportLoad Allow,
    26 CreateDelegationToken Reject,
    27 ChangeTokenExpiry AllowFromReserve,
}

impl EncodedCommand {
    pub fn new<C: TaggedCommand>(command: &C, validate_only: bool) -> Self {
        Self { kind: C::KIND, version: VERSION, validate_only, body: to_bytes(command, VERSION).into() }
    }

    /// The peer version that a controller needs in order to read the command.
    pub fn peer_version(&self) -> i16 {
        match self.kind {
            AlterGroupSettings::KIND => 1,
            AlterFsyncPromises::KIND => AlterFsyncPromises::PEER_VERSION,
            ReportLoad::KIND => balancer::PEER_VERSION,
            CreateDelegationToken::KIND | ChangeTokenExpiry::KIND => delegation_tokens::PEER_VERSION,
            _ => 0,
        }
    }

    /// Encodes an error reply, which is valid for any kind of command.
    pub fn rejection(rejection: ControllerError) -> Bytes {
        to_bytes(&Err::<(), _>(rejection), VERSION).into()
    }
}

/// Encodes the successful reply to a request that is not a command.
pub fn encode_reply(reply: impl Wire) -> Bytes {
    to_bytes(&Ok::<_, ControllerError>(reply), VERSION).into()
}

pub fn decode_reply<T: Wire>(reply: &[u8]) -> Result<T, ControllerError> {
    let unreadable = |error| ControllerError::Incompatible(format!("cannot read the controller's reply: {error}"));
    from_bytes(reply, VERSION).map_err(unreadable)?
}

impl Controller {
    fn decide_as<C: Command>(&mut self, now: Instant, delta: &mut MetadataDelta, encoded: &EncodedCommand) -> Bytes {
        let command = from_bytes::<C>(&encoded.body, encoded.version);
        let command =
            command.map_err(|error| ControllerError::InvalidRequest(format!("cannot read the command: {error}")));
        to_bytes(&command.and_then(|command| command.decide(self, now, delta)), encoded.version).into()
    }
}

impl Command for AllocateProducerIds {
    /// The first id, and the one after the last.
    type Reply = (i64, i64);

    fn decide(self, _: &mut Controller, _: Instant, delta: &mut MetadataDelta) -> Result<(i64, i64), ControllerError> {
        let ProducerId(first) = delta.image().next_producer_id();
        let end = first.strict_add(PRODUCER_ID_BLOCK);
        delta.push(Record::NextProducerId(ProducerId(end)));
        Ok((first, end))
    }
}
