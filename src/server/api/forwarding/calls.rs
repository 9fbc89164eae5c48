//! How a handler runs part of its work on other cores. On a listener with a broker per core, all of it runs in place.

use super::{Forwarding, Replies, Work};
use crate::coordinator::runtime::partition_of;
use crate::model::{Map, ShardId};
use crate::server::api::Call;
use crate::server::api::routing::TopicRef;

impl Call {
    /// The other core that has this node's replica of the partition, if requests for it are to be forwarded.
    #[inline]
    pub fn core_of_replica(&self, topic: TopicRef<'_>, index: i32) -> Option<ShardId> {
        let (forwarding, broker) = (self.caller.forwarding.as_ref()?, &self.api.broker);
        let replica = topic.find(broker).ok()?.metadata.partition(index)?.replica_on(broker.id.node)?;
        forwarding.if_other_core(replica.shard)
    }

    /// The same for the coordinator of `key`, whose state is in the internal `topic`.
    pub fn core_of_coordinator(&self, topic: &str, key: &str) -> Option<ShardId> {
        self.caller.forwarding.as_ref()?;
        let index = partition_of(key, &self.api.broker.topic(topic)?.metadata);
        self.core_of_replica(TopicRef::Name(topic), index as i32)
    }

    pub fn forwarding(&self) -> &Forwarding {
        self.caller.forwarding.as_ref().expect("only a connection that forwards is routed to another core")
    }

    /// Sends the work at once. It runs as the same client, and is cancelled only when the connection closes.
    pub fn on_core<T: Send + 'static, W: AsyncFnOnce(&mut Call) -> T + Send + 'static>(
        &self,
        core: ShardId,
        work: W,
    ) -> impl Future<Output = T> + use<T, W> {
        let replies = Replies::<(T, bool)>::new(&self.forwarding().forwarder);
        let (reply_to, version, client_id) = (replies.address(), self.version, self.client_id.clone());
        let job = Work::Job(Box::new(move |api, caller| {
            Box::pin(async move {
                api.on_forwarded(&caller, &client_id);
                let mut call = Call::begin(api, caller, version, client_id);
                let result = work(&mut call).await;
                reply_to.send(call.api.forwarder(), (result, call.caller.is_superseded.get()));
            })
        }));
        self.forwarding().send(&self.caller, core, job);
        let caller = self.caller.clone();
        async move {
            let (result, is_superseded) = replies.next().await;
            caller.is_superseded.update(|was| was || is_superseded);
            result
        }
    }

    /// One result for each core that the client's broker stands for, this core's first.
    pub async fn on_each_core<T: Send + 'static>(
        &self,
        work: impl AsyncFn(&Call) -> T + Clone + Send + 'static,
    ) -> Vec<T> {
        let forward = |core| {
            let work = work.clone();
            self.on_core(core, async move |call| work(call).await)
        };
        let others = self.caller.forwarding.iter().flat_map(|forwarding| forwarding.forwarder.other_cores());
        let forwarded: Vec<_> = others.map(forward).collect();
        let mut results = vec![work(self).await];
        for result in forwarded {
            results.push(result.await);
        }
        results
    }

    /// Gives each core its share of the items, for which `work` returns one result each. The results are in the order
    /// of the items.
    pub async fn split_by_core<I: Send + 'static, T: Send + 'static>(
        &self,
        items: Vec<I>,
        core_of: impl Fn(&I) -> Option<ShardId>,
        work: impl AsyncFn(&Call, Vec<I>) -> Vec<T> + Clone + Send + 'static,
    ) -> Vec<T> {
        if self.caller.forwarding.is_none() {
            return work(self, items).await;
        }
        let (cores, mut shares) = (Vec::from_iter(items.iter().map(core_of)), Map::<_, Vec<I>>::default());
        cores.iter().zip(items).for_each(|(&core, item)| shares.entry(core).or_default().push(item));
        let own = shares.swap_remove(&None).unwrap_or_default();
        let forward = |(core, share): (Option<ShardId>, Vec<I>)| {
            let work = work.clone();
            Some((core, self.on_core(core?, async move |call| work(call, share).await)))
        };
        let forwarded: Vec<_> = shares.into_iter().filter_map(forward).collect();
        let mut results = Map::from_iter([(None, work(self, own).await.into_iter())]);
        for (core, share) in forwarded {
            results.insert(core, share.await.into_iter());
        }
        cores.iter().map(|core| results[core].next().expect("each item has a result")).collect()
    }

    /// Like [`Self::split_by_core`], for work that each core does one item at a time.
    pub async fn map_by_core<I: Send + 'static, T: Send + 'static>(
        &self,
        items: Vec<I>,
        core_of: impl Fn(&I) -> Option<ShardId>,
        work: impl AsyncFn(&Call, I) -> T + Clone + Send + 'static,
    ) -> Vec<T> {
        let in_turn = async move |call: &Call, items: Vec<I>| {
            let mut results = Vec::with_capacity(items.len());
            for item in items {
                results.push(work(call, item).await);
                call.api.broker.host.yield_if_due().await;
            }
            results
        };
        self.split_by_core(items, core_of, in_turn).await
    }
}
