//! Spreads a ShareFetch over the cores that lead its partitions. There are several under `advertised.brokers=nodes`.

use std::rc::{Rc, Weak};

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::acquire::{CoreFetch, FetchedPartitions, ends_wait};
use super::session::SessionPartitions;
use crate::coordinator::share::AcquiredBatches;
use crate::host::{ForeignSlices, LocalFuture, Slice};
use crate::model::{Map, ShardId};
use crate::protocol::framing::{FetchedBatches, SourceRef};
use crate::protocol::wire::share::share_fetch::AcquiredRecords;
use crate::replica::partition::Partition;
use crate::server::api::Call;
use crate::server::api::fetch::remote_source;

/// A partition's acquired records, and their batches as the response sends them.
type Delivery = (Vec<AcquiredRecords>, Vec<FetchedBatches>);

/// The core of the first partition is asked first. If it has nothing, all wait together until one has a result.
pub async fn fetch_on_cores(
    call: &Call,
    fetch: CoreFetch,
    partitions: SessionPartitions,
) -> FetchedPartitions<Delivery> {
    if call.caller.forwarding.is_none() {
        return fetch_locally(call, fetch, partitions).await;
    }
    let mut by_core = Map::<_, SessionPartitions>::default();
    partitions.into_iter().for_each(|each| by_core.entry(call.core_of_partition(each.0)).or_default().push(each));
    if let Some((&core, own)) = by_core.first().filter(|_| by_core.len() > 1) {
        let results = fetch_on(call, core, CoreFetch { waits_for_records: false, ..fetch.clone() }, own.clone()).await;
        if ends_wait(&results) {
            return results;
        }
    }
    let (mut waiting, mut results) = (Vec::from_iter(by_core.keys().copied()), Vec::new());
    let begin = |(core, own)| fetch_on(call, core, fetch.clone(), own).map(move |results| (core, results));
    let mut fetches = FuturesUnordered::from_iter(by_core.into_iter().map(begin));
    while let Some((core, mut found)) = fetches.next().await {
        waiting.retain(|&other| other != core);
        if ends_wait(&found) {
            fetch.claim.cancel();
            waiting.drain(..).for_each(|core| interrupt(call, core));
        }
        results.append(&mut found);
    }
    results
}

fn interrupt(call: &Call, core: Option<ShardId>) {
    let wake = |call: &Call| call.caller.share.waiter.borrow().iter().for_each(|waiter| waiter.wakeup.notify());
    match core {
        Some(core) => drop(call.on_core(core, async move |call| wake(call))),
        None => wake(call),
    }
}

fn fetch_on(
    call: &Call,
    core: Option<ShardId>,
    fetch: CoreFetch,
    partitions: SessionPartitions,
) -> LocalFuture<'_, FetchedPartitions<Delivery>> {
    let Some(core) = core else { return Box::pin(fetch_locally(call, fetch, partitions)) };
    let remote = call.on_core(core, async move |call| {
        let export = |AcquiredBatches { records, parts }| {
            (records, ForeignSlices::new(&call.api.forwarder().foreign, parts.iter()))
        };
        Vec::from_iter(fetch.run(call, &partitions).await.into_iter().map(|(id, result)| (id, result.map(export))))
    });
    Box::pin(async move {
        let import = |(id, result): (_, Result<(_, ForeignSlices), _>)| {
            let charge = |(records, parts): (_, ForeignSlices)| {
                (records, charged(call, parts.into_slices(), remote_source(call, core, id)))
            };
            (id, result.map(charge))
        };
        remote.await.into_iter().map(import).collect()
    })
}

async fn fetch_locally(call: &Call, fetch: CoreFetch, partitions: SessionPartitions) -> FetchedPartitions<Delivery> {
    let deliver = |(id, result): (_, Result<AcquiredBatches, _>)| {
        let source = call.api.broker.partition(id).as_ref().map_or_else(Weak::<Partition>::new, Rc::downgrade);
        let source = SourceRef::Partition(source);
        (id, result.map(|AcquiredBatches { records, parts }| (records, charged(call, parts.into_iter(), source))))
    };
    fetch.run(call, &partitions).await.into_iter().map(deliver).collect()
}

fn charged(call: &Call, parts: impl Iterator<Item = Slice>, source: SourceRef) -> Vec<FetchedBatches> {
    parts.map(|part| FetchedBatches { slice: part.charge_to(&call.api.records), source: source.clone() }).collect()
}
