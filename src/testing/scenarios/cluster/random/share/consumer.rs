//! A share consumer that accepts, releases and rejects at random, and sometimes stalls or dies.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::history::{Delivery, Moment};
use super::{GROUP, SUBSCRIBED, ShareRunState};
use crate::host::Instant;
use crate::metrics;
use crate::protocol::wire::fetch::Records;
use crate::protocol::wire::share::share_fetch::{
    FetchPartition, FetchTopic, ForgottenTopic, PartitionData, ShareFetchRequest,
};
use crate::server::api::code;
use crate::testing::scenarios::cluster::random::checker::{Check, Partition};
use crate::testing::scenarios::cluster::random::client::{Client, assert_check, entries_of};
use crate::testing::scenarios::cluster::random::shape::one_of;
use crate::testing::scenarios::cluster::random::workload::find_coordinator;
use crate::testing::scenarios::share::requests::{
    ACCEPT, REJECT, RELEASE, acknowledge_request, acknowledgement_batches, join_request,
};

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(300);

#[derive(Default)]
struct Session {
    epoch: i32,
    partitions: Vec<Partition>,
    /// In the order of their offsets within each partition.
    unacknowledged: Vec<Delivery>,
}

struct ShareConsumer {
    client: Client,
    shared: Rc<ShareRunState>,
    member: String,
    member_epoch: i32,
    coordinator: Option<i32>,
    next_heartbeat: Instant,
    assigned: Vec<Partition>,
    /// By broker.
    sessions: BTreeMap<i32, Session>,
}

/// Runs one consumer after another. Each ends without a word, which closes its connections.
pub async fn supervise(client: Client, shared: Rc<ShareRunState>, name: usize) {
    for life in 0.. {
        let mut consumer = ShareConsumer {
            client: client.fork(client.host.clone()),
            shared: shared.clone(),
            member: format!("{name}-{life}"),
            member_epoch: 0,
            coordinator: None,
            next_heartbeat: Instant::default(),
            assigned: Vec::new(),
            sessions: BTreeMap::new(),
        };
        while shared.is_ending.get() || consumer.client.rng.u8(..80) > 0 {
            consumer.poll().await;
        }
        tracing::info!("the share consumer {} dies", consumer.member);
    }
}

impl ShareConsumer {
    fn now(&self) -> Moment {
        Moment { time: self.client.host.now(), loads: metrics::with(|meters| meters.share_loads.get()) }
    }

    async fn poll(&mut self) {
        if self.client.host.now() >= self.next_heartbeat {
            self.next_heartbeat = self.client.host.now() + HEARTBEAT_INTERVAL;
            if self.heartbeat().await.is_none() {
                self.coordinator = None;
            }
        }
        let mut wanted = BTreeMap::from_iter(self.sessions.keys().map(|&broker| (broker, Vec::new())));
        for partition in self.assigned.clone() {
            match self.client.view(partition).and_then(|view| view.leader) {
                Some(leader) => wanted.entry(leader).or_default().push(partition),
                None => self.client.refresh_leader(partition, None).await,
            }
        }
        for (broker, partitions) in wanted {
            let session = self.sessions.remove(&broker).unwrap_or_default();
            match self.fetch(broker, session, &partitions).await {
                Some(session) if partitions.is_empty() => drop(session),
                Some(session) => _ = self.sessions.insert(broker, session),
                None => {
                    for partition in partitions {
                        self.client.refresh_leader(partition, None).await;
                    }
                }
            }
        }
        let stalls = !self.shared.is_ending.get() && self.client.rng.u8(..60) == 0;
        self.client.sleep_up_to(if stalls { 1500 } else { 20 }).await;
    }

    async fn heartbeat(&mut self) -> Option<()> {
        if self.coordinator.is_none() {
            self.coordinator = find_coordinator(&mut self.client, GROUP).await;
        }
        let mut request = join_request(GROUP, &self.member, &SUBSCRIBED.map(|it| it.topic));
        request.member_epoch = self.member_epoch;
        request.subscribed_topic_names.take_if(|_| self.member_epoch > 0);
        let response = self.client.call(self.coordinator?, 1, &request).await?;
        if [code::UNKNOWN_MEMBER_ID, code::FENCED_MEMBER_EPOCH].contains(&response.error_code) {
            (self.member_epoch, self.assigned) = (0, Vec::new());
        }
        self.client.succeeded(self.coordinator?, "ShareGroupHeartbeat", response.error_code).then_some(())?;
        self.member_epoch = response.member_epoch;
        if let Some(assignment) = response.assignment {
            let topics = assignment.topic_partitions.iter();
            self.assigned = topics
                .flat_map(|it| it.partitions.iter().map(|&index| self.shared.partition(it.topic_id, index)))
                .collect();
        }
        Some(())
    }

    /// Acknowledges the session's records, and acquires more. Without `partitions`, it closes the session. `None` if
    /// the session is lost.
    async fn fetch(&mut self, broker: i32, mut session: Session, partitions: &[Partition]) -> Option<Session> {
        let decided = self.decide(std::mem::take(&mut session.unacknowledged));
        let mut request = self.fetch_request(&session, partitions, &decided);
        let (mut sent, mut results) = (self.now(), Vec::new());
        let is_separate = !decided.is_empty() && !partitions.is_empty() && self.client.rng.bool();
        if is_separate {
            let response = self.client.call(broker, 2, &acknowledge_request(request)).await?;
            (response.error_code == code::NONE).then_some(())?;
            for topic in &response.responses {
                results.extend(
                    topic
                        .partitions
                        .iter()
                        .map(|it| (self.shared.partition(topic.topic_id, it.partition_index), it.error_code)),
                );
            }
            self.on_acknowledged(&decided, sent, &results);
            session.epoch += 1;
            (request, sent) = (self.fetch_request(&session, partitions, &[]), self.now());
        }
        let response = self.client.call(broker, 2, &request).await?;
        (response.error_code == code::NONE).then_some(())?;
        let fetched = response
            .responses
            .into_iter()
            .flat_map(|topic| topic.partitions.into_iter().map(move |it| (topic.topic_id, it)));
        let fetched =
            Vec::from_iter(fetched.map(|(topic, data)| (self.shared.partition(topic, data.partition_index), data)));
        if !is_separate {
            self.on_acknowledged(
                &decided,
                sent,
                &Vec::from_iter(fetched.iter().map(|(it, data)| (*it, data.acknowledge_error_code))),
            );
        }
        fetched.iter().for_each(|(partition, data)| {
            session.unacknowledged.extend(self.deliveries(broker, *partition, data, sent))
        });
        if request.share_acquire_mode == 1 && session.unacknowledged.len() > request.max_records as usize {
            assert_check(Check::AttemptsBounded.fails(format_args!("{request:?} got {:?}", session.unacknowledged)));
        }
        for (partition, data) in fetched.iter().filter(|(_, data)| data.error_code != code::NONE) {
            self.client.refresh_leader(*partition, Some(&data.current_leader)).await;
        }
        Some(Session { epoch: session.epoch + 1, partitions: partitions.into(), ..session })
    }

    fn decide(&mut self, deliveries: Vec<Delivery>) -> Vec<(Delivery, i8)> {
        let kinds: &[i8] = one_of(
            &mut self.client.rng,
            &[&[ACCEPT], &[ACCEPT], &[RELEASE, ACCEPT], &[ACCEPT, ACCEPT, RELEASE, REJECT]],
        );
        let decided = Vec::from_iter(deliveries.into_iter().map(|it| (it, one_of(&mut self.client.rng, kinds))));
        decided.iter().for_each(|(delivery, kind)| self.shared.history.borrow_mut().acknowledging(delivery, *kind));
        decided
    }

    fn fetch_request(
        &mut self,
        session: &Session,
        partitions: &[Partition],
        decided: &[(Delivery, i8)],
    ) -> ShareFetchRequest {
        let topic = |partition: Partition| {
            let own = decided
                .iter()
                .filter(|(it, _)| it.partition == partition)
                .map(|(it, kind)| (it.offset, it.offset, *kind));
            let acknowledgement_batches = acknowledgement_batches(&Vec::from_iter(own));
            let is_new = partitions.contains(&partition) && !session.partitions.contains(&partition);
            (is_new || !acknowledgement_batches.is_empty()).then(|| FetchTopic {
                topic_id: self.shared.topic_id(partition),
                partitions: vec![FetchPartition { partition_index: partition.index, acknowledgement_batches }],
            })
        };
        let forgotten = session.partitions.iter().filter(|it| !partitions.contains(it));
        ShareFetchRequest {
            group_id: Some(GROUP.into()),
            member_id: Some(self.member.clone()),
            share_session_epoch: if partitions.is_empty() { -1 } else { session.epoch },
            topics: SUBSCRIBED.into_iter().filter_map(topic).collect(),
            forgotten_topics_data: forgotten
                .map(|&it| ForgottenTopic { topic_id: self.shared.topic_id(it), partitions: vec![it.index] })
                .collect(),
            max_wait_ms: one_of(&mut self.client.rng, &[0, 50, 200]),
            min_bytes: one_of(&mut self.client.rng, &[1, 1, 500]),
            max_bytes: one_of(&mut self.client.rng, &[2000, 1 << 20]),
            max_records: one_of(&mut self.client.rng, &[3, 50, 500]),
            share_acquire_mode: self.client.rng.i8(0..=1),
            ..Default::default()
        }
    }

    fn on_acknowledged(&self, decided: &[(Delivery, i8)], sent: Moment, results: &[(Partition, i16)]) {
        let mut history = self.shared.history.borrow_mut();
        for (delivery, kind) in decided {
            assert_check(history.held_until(delivery, sent));
            let (_, code) = results
                .iter()
                .find(|(it, _)| *it == delivery.partition)
                .expect("each acknowledged partition has a result");
            if *code == code::NONE {
                history.confirmed(delivery, *kind, self.client.host.now());
            }
        }
    }

    /// Also checks the records against what was produced.
    fn deliveries(&self, broker: i32, partition: Partition, data: &PartitionData, requested: Moment) -> Vec<Delivery> {
        let Records::Inline(bytes) = &data.records else { unreachable!("what is decoded is inline") };
        let (entries, _) = entries_of(bytes).expect("the batches are intact");
        let (mut deliveries, received) = (Vec::new(), self.client.host.now());
        if let Some(first) = entries.first() {
            self.client.check(|checker| checker.read(partition, broker, first.offset, &entries));
        }
        for range in &data.acquired_records {
            for offset in range.first_offset..=range.last_offset {
                let delivery = Delivery { partition, offset, count: range.delivery_count, requested, received };
                if !partition.is_compacted && entries.binary_search_by_key(&offset, |it| it.offset).is_err() {
                    assert_check(Check::NoneLost.fails(format_args!("{delivery:?} has no record")));
                }
                assert_check(self.shared.history.borrow_mut().delivered(&delivery));
                deliveries.push(delivery);
            }
        }
        deliveries
    }
}
