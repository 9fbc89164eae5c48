//! Loads a share-partition's state from its group's coordinator, and writes it there (Kafka's Persister).
//!
//! One write is in flight at a time, and has the whole state. So all the acknowledgements that arrive meanwhile share
//! the next one.

use std::time::Duration;

use futures_lite::future;

use super::lease::LEASE;
use super::{RETRY_BACKOFF, ShareError, SharePartitionContext, dead_letters};
use crate::config::AutoOffsetReset;
use crate::coordinator::share::{SharePartition, ShareSnapshot};
use crate::model::{Offset, Timestamp, Uuid};
use crate::protocol::wire::share::rpc::{LoadShareState, LoadedShareState, ShareRpcError, WriteShareState};

/// Added to the wait for another leader's lease, because the two clocks may run at different rates.
const CLOCK_MARGIN: Duration = Duration::from_millis(10);

/// Returns when the state cannot be loaded, or the replica has ceased to lead.
pub async fn run(context: &SharePartitionContext) -> ShareError {
    while context.partition().is_leader() {
        match load(context).await {
            Ok(load_id) => future::or(write_until_fenced(context, load_id), dead_letters::run(context)).await,
            Err(error) => return error,
        }
        context.on_fenced();
    }
    ShareError::NotLeader
}

async fn load(context: &SharePartitionContext) -> Result<Uuid, ShareError> {
    let (host, partition) = (context.host(), context.partition());
    let LoadedShareState { load_id, has_other_writer, snapshot: stored } = loop {
        let (group, leader_epoch) = (context.group.to_string(), partition.leader_epoch());
        let request = LoadShareState { group, partition: partition.log().id(), leader_epoch };
        match context.manager.rpc.load_share_state(request).await {
            Ok(loaded) => break loaded,
            Err(ShareRpcError::Fenced) => return Err(ShareError::NotLeader),
            Err(ShareRpcError::Uninitialized) => return Err(ShareError::Uninitialized),
            Err(ShareRpcError::Unavailable | ShareRpcError::Refused(_)) => host.sleep(RETRY_BACKOFF).await,
        }
    };
    if has_other_writer {
        host.sleep(LEASE + CLOCK_MARGIN).await;
    }
    let mut snapshot = match ShareSnapshot::from_stored(&stored) {
        Some(stored) => stored,
        None => ShareSnapshot::starting_at(first_start_offset(context).await),
    };
    // The log may have lost its tail since, and given those offsets to others. Or the offsets were reset beyond its end.
    let epoch_end = partition.log().end_of_epoch(stored.leader_epoch).filter(|_| stored.leader_epoch.0 >= 0);
    snapshot.truncate(epoch_end.map_or(partition.log().log_end_offset(), |(_, end)| end));
    context.on_loaded(&snapshot);
    Ok(load_id)
}

async fn first_start_offset(context: &SharePartitionContext) -> Offset {
    let (host, partition) = (context.host(), context.partition());
    loop {
        let (reset, isolation) = (context.settings().auto_offset_reset, context.isolation());
        let end = partition.visible_end(isolation);
        match reset {
            AutoOffsetReset::Earliest => return partition.log_start_offset(),
            _ if !partition.knows_high_watermark() => {}
            AutoOffsetReset::Latest => return end,
            AutoOffsetReset::ByDuration(age) => {
                let time = host.wall_time().0.saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX));
                if let Ok(found) = partition.find_time(Timestamp(time.max(0)), isolation).await {
                    return found.map_or(end, |found| found.offset);
                }
            }
        }
        host.sleep(RETRY_BACKOFF).await;
    }
}

async fn write_until_fenced(context: &SharePartitionContext, load_id: Uuid) {
    let (host, group) = (context.host(), &context.group);
    loop {
        let Some((version, snapshot)) = context.peek(SharePartition::uncommitted_snapshot).flatten() else {
            context.changed.wait().await;
            continue;
        };
        if !context.partition().is_leader() {
            return;
        }
        let snapshot = snapshot.to_stored(context.partition().leader_epoch());
        let (began, partition) = (host.now(), context.partition().log().id());
        let write = WriteShareState { group: group.to_string(), partition, load_id, version: version.get(), snapshot };
        match context.manager.rpc.write_share_state(write).await {
            Ok(written) => {
                context.is_coordinator_full.set(written.is_memory_full);
                context.update(|rules| rules.on_committed(version));
                context.on_verified(began);
            }
            Err(ShareRpcError::Fenced | ShareRpcError::Uninitialized) => return,
            Err(ShareRpcError::Unavailable | ShareRpcError::Refused(_)) => host.sleep(RETRY_BACKOFF).await,
        }
    }
}
