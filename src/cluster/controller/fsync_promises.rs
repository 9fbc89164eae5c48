//! Records which replicas fsync every batch before they count it as written, so that power loss does not make them
//! suspect. The setting alone cannot say that: it may differ between nodes, and does not cover earlier records.

use super::command::Command;
use super::leadership::BrokerAndEpoch;
use super::{Controller, ControllerError, MetadataDelta};
use crate::host::Instant;
use crate::model::{LeaderEpoch, PartitionId};
use crate::protocol::wire::message;

message! {
    #[derive(Copy)]
    pub struct FsyncPromiseChange {
        partition: PartitionId,
        /// The change applies only in this epoch, so a replica that has seen a later one knows the outcome.
        leader_epoch: LeaderEpoch,
        /// True if the replica has fsynced its log and fsyncs every batch. False if it wants to stop.
        fsyncs: bool,
    }

    pub struct AlterFsyncPromises {
        replica: BrokerAndEpoch,
        changes: Vec<FsyncPromiseChange>,
    }
}

impl AlterFsyncPromises {
    pub const PEER_VERSION: i16 = 2;
}

impl Command for AlterFsyncPromises {
    type Reply = ();

    fn decide(
        self,
        controller: &mut Controller,
        now: Instant,
        delta: &mut MetadataDelta,
    ) -> Result<(), ControllerError> {
        self.replica.check(delta.image())?;
        controller.require_peer_version(delta, Self::PEER_VERSION)?;
        let changes = self.changes.into_iter().map(|change| (change.partition, change));
        controller.change_partitions(now, delta, changes, |builder, change| match change.fsyncs {
            _ if builder.state.leader_epoch != change.leader_epoch => {}
            // It may have lost committed records before it made the promise.
            true if builder.state.last_known_elr.contains(&self.replica.broker) => {}
            true => builder.state.fsyncing.push(self.replica.broker),
            // The new epoch fences promises that are in flight. Releasing all replicas needs only one such epoch, and
            // any that still has the setting promises again.
            false => {
                builder.state.fsyncing.clear();
                builder.bumps_leader_epoch = true;
            }
        });
        Ok(())
    }
}
