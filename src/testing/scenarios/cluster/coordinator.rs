//! Scenarios about the transaction coordinator: retries, late requests, failovers, timeouts and limits.

use super::*;
use crate::cluster::metadata::TRANSACTIONS_TOPIC;
use crate::model::{NodeId, ProducerEpoch, ProducerId, Sequence, Timestamp};
use crate::protocol::record::BatchBuilder;
use crate::protocol::wire::Request;
use crate::protocol::wire::delete_topics::DeleteTopicsRequest;
use crate::protocol::wire::fetch::FetchRequest;
use crate::protocol::wire::find_coordinator::FindCoordinatorRequest;
use crate::protocol::wire::init_producer_id::InitProducerIdRequest;
use crate::protocol::wire::produce::ProduceRequest;
use crate::protocol::wire::transaction::add_offsets_to_txn::AddOffsetsToTxnRequest;
use crate::protocol::wire::transaction::add_partitions_to_txn::{AddPartitionsToTxnRequest, AddPartitionsToTxnTopic};
use crate::protocol::wire::transaction::describe_transactions::DescribeTransactionsRequest;
use crate::protocol::wire::transaction::end_txn::EndTxnRequest;
use crate::protocol::wire::transaction::list_transactions::ListTransactionsRequest;

const ID: &str = "copier";
const TOPIC: &str = "orders";
const NODE: NodeId = NodeId(1);
/// The error codes after which a client retries at its coordinator.
const RETRIABLE: [i16; 4] = [14, 15, 16, 51];

/// A producer id and its epoch.
type IdAndEpoch = (i64, i16);

/// The versions of Produce and EndTxn.
#[derive(Clone, Copy)]
struct Protocol(i16, i16);

const TXN_V1: Protocol = Protocol(11, 4);
const TXN_V2: Protocol = Protocol(12, 5);

/// A scenario with one coordinator and a topic of two partitions.
fn scenario(nodes: usize, settings: &[&str], body: impl AsyncFnOnce(&mut Cluster)) {
    let replicas = format!("transaction.state.log.replication.factor={nodes}");
    super::scenario(
        nodes,
        &[&["transaction.state.log.num.partitions=1", &replicas], settings].concat(),
        async |cluster| {
            cluster.create(TOPIC, 2, &[]).await;
            body(cluster).await;
        },
    );
}

fn init_request(id: &str, timeout: Duration) -> InitProducerIdRequest {
    let transaction_timeout_ms = timeout.as_millis() as i32;
    InitProducerIdRequest { transactional_id: Some(id.into()), transaction_timeout_ms, ..Default::default() }
}

fn add_request(producer: IdAndEpoch, partitions: &[i32]) -> AddPartitionsToTxnRequest {
    AddPartitionsToTxnRequest {
        v3_and_below_transactional_id: ID.into(),
        v3_and_below_producer_id: producer.0,
        v3_and_below_producer_epoch: producer.1,
        v3_and_below_topics: vec![AddPartitionsToTxnTopic { name: TOPIC.into(), partitions: partitions.into() }],
        ..Default::default()
    }
}

fn end_request((producer_id, producer_epoch): IdAndEpoch, committed: bool) -> EndTxnRequest {
    EndTxnRequest { transactional_id: ID.into(), producer_id, producer_epoch, committed }
}

/// Each request uses a new connection, so no state can depend on one.
struct Client<'a>(&'a Cluster);

impl Client<'_> {
    async fn coordinator(&self) -> Option<i32> {
        let request = FindCoordinatorRequest { key: ID.into(), key_type: 1, ..Default::default() };
        Some(self.0.ask(self.0.reachable_brokers()[0].0, 3, &request).await?.node_id).filter(|broker| *broker >= 0)
    }

    async fn call_once<R: Request>(&self, version: i16, request: &R) -> Option<R::Response> {
        self.0.ask(self.coordinator().await?, version, request).await
    }

    async fn call<R: Request>(&self, version: i16, request: &R, code: impl Fn(&R::Response) -> i16) -> R::Response {
        let attempt = async || {
            let response = self.call_once(version, request).await.ok_or(None)?;
            if RETRIABLE.contains(&code(&response)) { Err(Some(code(&response))) } else { Ok(response) }
        };
        self.0.eventually("the coordinator's answer", attempt).await
    }

    async fn init(&self, timeout: Duration) -> IdAndEpoch {
        let response = self.call(5, &init_request(ID, timeout), |it| it.error_code).await;
        assert_eq!(response.error_code, code::NONE);
        (response.producer_id, response.producer_epoch)
    }

    async fn add(&self, version: i16, producer: IdAndEpoch, partitions: &[i32]) -> Vec<i16> {
        let request = add_request(producer, partitions);
        let codes = |response: &<AddPartitionsToTxnRequest as Request>::Response| -> Vec<_> {
            let results = &response.results_by_topic_v3_and_below[0].results_by_partition;
            results.iter().map(|it| it.partition_error_code).collect()
        };
        codes(&self.call(version, &request, |response| codes(response)[0]).await)
    }

    async fn write(&self, protocol: Protocol, producer: IdAndEpoch, topic: &str, index: i32, sequence: i32) -> i16 {
        let mut batch = BatchBuilder::default();
        batch.producer(ProducerId(producer.0), ProducerEpoch(producer.1), Sequence(sequence)).transactional();
        let request = client::produce_request(topic, index, batch.record(Timestamp(1), None, None).build().into());
        let request = ProduceRequest { transactional_id: Some(ID.into()), ..request };
        let attempt = async || {
            let leader = self.0.await_leader(topic, index).await.leader_id;
            let response = self.0.ask(leader, protocol.0, &request).await.ok_or(None)?;
            let code = response.responses[0].partition_responses[0].error_code;
            if harness::RETRIABLE.contains(&code) { Err(Some(code)) } else { Ok(code) }
        };
        self.0.eventually("the leader's answer", attempt).await
    }

    /// Initializes a producer, whose transaction writes one record to each partition of the topic.
    async fn begin(&self, protocol: Protocol, timeout: Duration) -> IdAndEpoch {
        let producer = self.init(timeout).await;
        if protocol.1 == TXN_V1.1 {
            assert_eq!(self.add(3, producer, &[0, 1]).await, [code::NONE; 2]);
        }
        for index in 0..2 {
            assert_eq!(self.write(protocol, producer, TOPIC, index, 0).await, code::NONE);
        }
        producer
    }

    async fn end(&self, version: i16, producer: IdAndEpoch, commit: bool) -> Result<IdAndEpoch, i16> {
        let response = self.call(version, &end_request(producer, commit), |it| it.error_code).await;
        let next = if version >= 5 { (response.producer_id, response.producer_epoch) } else { producer };
        if response.error_code == code::NONE { Ok(next) } else { Err(response.error_code) }
    }

    async fn state(&self) -> Result<String, i16> {
        let request = DescribeTransactionsRequest { transactional_ids: vec![ID.into()] };
        let found = self.call(0, &request, |it| it.transaction_states[0].error_code).await.transaction_states.remove(0);
        if found.error_code == code::NONE { Ok(found.transaction_state) } else { Err(found.error_code) }
    }

    /// Waits for a last stable offset and a high watermark. Returns where the aborted transactions below them begin.
    async fn await_ends(&self, topic: &str, index: i32, ends: (i64, i64)) -> Vec<i64> {
        let request = FetchRequest { isolation_level: 1, ..client::fetch_request(topic, &[(index, 0)]) };
        let check = async || {
            let data = self.0.leader_link(topic, index).await.fetch_with(&request).await.remove(0);
            let found = (data.last_stable_offset, data.high_watermark);
            let aborted = data.aborted_transactions.into_iter().flatten().map(|aborted| aborted.first_offset);
            if found == ends { Ok(aborted.collect()) } else { Err(found) }
        };
        self.0.eventually("the partition's ends", check).await
    }

    /// Waits until each partition has its record and one marker.
    async fn await_result(&self, is_commit: bool) {
        for index in 0..2 {
            assert_eq!(self.await_ends(TOPIC, index, (2, 2)).await.is_empty(), is_commit);
        }
    }
}

#[test]
fn a_commit_outlives_its_coordinator_and_may_be_repeated() {
    for protocol in [TXN_V1, TXN_V2] {
        scenario(3, &[], async |cluster| {
            let producer = Client(cluster).begin(protocol, 60 * SECOND).await;
            let coordinator = cluster.leader(TRANSACTIONS_TOPIC, 0).await;
            cluster[coordinator].kill();
            let client = Client(cluster);
            let next = client.end(protocol.1, producer, true).await.unwrap();
            assert_eq!(client.end(protocol.1, producer, true).await, Ok(next));
            assert_eq!(client.end(protocol.1, producer, false).await, Err(code::INVALID_TXN_STATE));
            client.await_result(true).await;
        });
    }
}

#[test]
fn a_prepared_transaction_is_completed_by_the_next_coordinator() {
    scenario(3, &[], async |cluster| {
        let producer = Client(cluster).init(60 * SECOND).await;
        let coordinator = cluster.leader(TRANSACTIONS_TOPIC, 0).await;
        let other = cluster.followers(TRANSACTIONS_TOPIC, 0).await[0];
        cluster.place("lone", &[&[other.0]], &[]).await;
        assert_eq!(Client(cluster).write(TXN_V2, producer, "lone", 0, 0).await, code::NONE);
        cluster[other].stop().await;

        let client = Client(cluster);
        assert_eq!(client.end(5, producer, true).await, Ok((producer.0, 1)));
        let retry = client.call_once(5, &end_request(producer, true)).await.unwrap();
        assert_eq!(
            (retry.error_code, client.state().await),
            (code::CONCURRENT_TRANSACTIONS, Ok("PrepareCommit".into()))
        );
        cluster[coordinator].kill();
        cluster[other].start().await;
        cluster.start().await;
        assert_eq!(Client(cluster).await_ends("lone", 0, (2, 2)).await, [0; 0]);
        assert_eq!(Client(cluster).end(5, producer, true).await, Ok((producer.0, 1)));
    });
}

#[test]
fn init_producer_id_waits_until_the_open_transaction_is_aborted() {
    scenario(1, &[], async |cluster| {
        let client = Client(cluster);
        let zombie = client.begin(TXN_V1, 60 * SECOND).await;
        let successor = client.call_once(5, &init_request(ID, SECOND)).await.unwrap();
        assert_eq!((successor.error_code, successor.producer_id, successor.producer_epoch), (code::NONE, zombie.0, 2));
        client.await_result(false).await;
        assert_eq!(client.write(TXN_V1, zombie, TOPIC, 0, 1).await, code::INVALID_PRODUCER_EPOCH);
        for (version, code) in [(1, code::INVALID_PRODUCER_EPOCH), (2, code::PRODUCER_FENCED)] {
            assert_eq!(client.end(version, zombie, true).await, Err(code));
            assert_eq!(client.add(version, zombie, &[0]).await, [code]);
        }
        assert_eq!(client.end(4, (zombie.0 + 1, 2), true).await, Err(code::INVALID_PRODUCER_ID_MAPPING));
    });
}

#[test]
fn a_timeout_aborts_and_fences_across_a_restart() {
    scenario(1, &[], async |cluster| {
        let producer = Client(cluster).begin(TXN_V1, 30 * SECOND).await;
        cluster.pause(20 * SECOND).await;
        cluster[NODE].crash_and_restart().await;
        let client = Client(cluster);
        assert_eq!(client.state().await, Ok("Ongoing".into()));
        cluster.pause(11 * SECOND).await;
        assert_eq!(client.state().await, Ok("CompleteAbort".into()));
        client.await_result(false).await;
        assert_eq!(client.end(4, producer, true).await, Err(code::PRODUCER_FENCED));
    });
}

#[test]
fn a_write_that_comes_after_its_abort_is_refused() {
    for (protocol, code) in [(TXN_V1, code::TRANSACTION_ABORTABLE), (TXN_V2, code::INVALID_PRODUCER_EPOCH)] {
        scenario(1, &[], async |cluster| {
            let client = Client(cluster);
            let producer = client.begin(protocol, 60 * SECOND).await;
            client.end(protocol.1, producer, false).await.unwrap();
            client.await_result(false).await;
            assert_eq!(client.write(protocol, producer, TOPIC, 0, 1).await, code);
            client.await_result(false).await;
        });
    }
}

#[test]
fn a_late_end_leaves_the_next_transaction_open() {
    scenario(1, &[], async |cluster| {
        let client = Client(cluster);
        let old = client.begin(TXN_V2, 60 * SECOND).await;
        let new = client.end(5, old, false).await.unwrap();
        assert_eq!(client.write(TXN_V2, new, TOPIC, 0, 0).await, code::NONE);
        assert_eq!(client.end(5, old, false).await, Err(code::PRODUCER_FENCED));
        assert_eq!(client.await_ends(TOPIC, 0, (2, 3)).await, [0]);
        client.end(5, new, true).await.unwrap();
        assert_eq!(client.await_ends(TOPIC, 0, (4, 4)).await, [0]);
    });
}

async fn add_on(link: &mut TestConnection, producer: IdAndEpoch, partition: i32) -> i16 {
    let reply = link.call(3, &add_request(producer, &[partition])).await;
    reply.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
}

async fn coordinator_link(cluster: &Cluster) -> TestConnection {
    let link = cluster.leader_link(TRANSACTIONS_TOPIC, 0).await;
    cluster.pause(SECOND / 10).await;
    link
}

#[test]
fn late_v1_requests_on_abandoned_connections_leave_the_next_transaction_alone() {
    scenario(1, &[], async |cluster| {
        let client = Client(cluster);
        let producer = client.begin(TXN_V1, 60 * SECOND).await;
        let mut abandoned = Vec::new();
        for _ in 0..4 {
            abandoned.push(coordinator_link(cluster).await);
        }
        client.end(4, producer, true).await.unwrap();
        client.add(3, producer, &[0]).await;
        assert_eq!(client.write(TXN_V1, producer, TOPIC, 0, 1).await, code::NONE);

        let (transactional_id, group_id, (producer_id, producer_epoch)) = (ID.into(), "g".into(), producer);
        let add_offsets = AddOffsetsToTxnRequest { transactional_id, producer_id, producer_epoch, group_id };
        let codes = [
            abandoned[0].call(4, &end_request(producer, true)).await.error_code,
            add_on(&mut abandoned[1], producer, 1).await,
            abandoned[2].call(3, &add_offsets).await.error_code,
            abandoned[3].call(5, &init_request(ID, 60 * SECOND)).await.error_code,
        ];
        assert_eq!(codes, [code::NOT_COORDINATOR; 4]);
        for link in &mut abandoned {
            assert!(link.is_closed().await);
        }
        client.end(4, producer, false).await.unwrap();
        assert_eq!(client.await_ends(TOPIC, 0, (4, 4)).await, [2]);
        assert_eq!(client.await_ends(TOPIC, 1, (2, 2)).await, [0; 0]);
    });
}

#[test]
fn a_late_end_is_refused_also_after_its_coordinator_has_loaded_again() {
    for opens_before_loading in [true, false] {
        scenario(3, &[], async |cluster| {
            let producer = Client(cluster).begin(TXN_V1, 600 * SECOND).await;
            let mut abandoned = Vec::new();
            for broker in cluster.await_leader(TRANSACTIONS_TOPIC, 0).await.replica_nodes {
                abandoned.push((broker, harness::dial(&cluster.host(), broker).await.unwrap()));
            }
            cluster.pause(SECOND).await;
            Client(cluster).end(4, producer, true).await.unwrap();
            Client(cluster).await_result(true).await;
            if opens_before_loading {
                Client(cluster).add(3, producer, &[0]).await;
            }
            let former = cluster.leader(TRANSACTIONS_TOPIC, 0).await;
            cluster[former].kill();
            let client = Client(cluster);
            client.add(3, producer, &[0]).await;
            let coordinator = client.coordinator().await.unwrap();
            let (_, link) = abandoned.iter_mut().find(|(broker, _)| *broker == coordinator).unwrap();
            assert_eq!(link.call(4, &end_request(producer, true)).await.error_code, code::NOT_COORDINATOR);
            assert_eq!(client.state().await.unwrap(), "Ongoing");
            client.end(4, producer, false).await.unwrap();
        });
    }
}

#[test]
fn a_client_may_keep_its_connection_or_use_any_that_it_has_opened_since_its_last_transaction() {
    scenario(1, &[], async |cluster| {
        let producer = Client(cluster).init(60 * SECOND).await;
        let mut kept = coordinator_link(cluster).await;
        for _ in 0..3 {
            let mut pool = [coordinator_link(cluster).await, coordinator_link(cluster).await];
            assert_eq!(add_on(&mut pool[1], producer, 0).await, code::NONE);
            assert_eq!(add_on(&mut pool[0], producer, 1).await, code::NONE);
            assert_eq!(kept.call(4, &end_request(producer, true)).await.error_code, code::NONE);
        }
        let mut successor = coordinator_link(cluster).await;
        assert_eq!(add_on(&mut kept, producer, 0).await, code::NONE);
        assert_eq!(kept.call(4, &end_request(producer, true)).await.error_code, code::NONE);
        assert_eq!(successor.call(5, &init_request(ID, 60 * SECOND)).await.error_code, code::NONE);
        assert_eq!(add_on(&mut kept, producer, 0).await, code::PRODUCER_FENCED);
    });
}

#[test]
fn the_last_epoch_commits_under_the_old_producer_id() {
    scenario(1, &[], async |cluster| {
        let client = Client(cluster);
        client.init(SECOND).await;
        let mut link = harness::dial(&cluster.host(), client.coordinator().await.unwrap()).await.unwrap();
        for _ in 2..i16::MAX {
            link.call(5, &init_request(ID, SECOND)).await;
        }
        let last = client.begin(TXN_V2, 60 * SECOND).await;
        let next = client.end(5, last, true).await.unwrap();
        assert!(last.1 == i16::MAX - 1 && next.0 != last.0 && next.1 == 0);
        client.await_result(true).await;
        cluster[NODE].crash_and_restart().await;
        assert_eq!(Client(cluster).end(5, last, true).await, Ok(next));
        assert_eq!(Client(cluster).write(TXN_V2, next, TOPIC, 0, 0).await, code::NONE);
    });
}

#[test]
fn a_transaction_over_an_fsynced_topic_survives_power_cuts() {
    scenario(1, &[], async |cluster| {
        cluster.create("synced", 2, &[("flush.messages", "1")]).await;
        let producer = Client(cluster).init(60 * SECOND).await;
        for index in 0..2 {
            assert_eq!(Client(cluster).write(TXN_V2, producer, "synced", index, 0).await, code::NONE);
            cluster[NODE].cut_power();
            cluster.start().await;
        }
        Client(cluster).end(5, producer, true).await.unwrap();
        cluster[NODE].cut_power();
        cluster.start().await;
        for index in 0..2 {
            assert_eq!(Client(cluster).await_ends("synced", index, (2, 2)).await, [0; 0]);
        }
    });
}

#[test]
fn a_transaction_that_its_coordinator_has_lost_is_aborted_and_one_beside_it_is_not() {
    let settings =
        ["transaction.max.timeout.ms=20000", "transaction.abort.timed.out.transaction.cleanup.interval.ms=1000"];
    scenario(1, &settings, async |cluster| {
        Client(cluster).begin(TXN_V1, 20 * SECOND).await;
        cluster[NODE].stop().await;
        for segment in cluster[NODE].files(TRANSACTIONS_TOPIC, ".log") {
            cluster[NODE].machine.remove(segment.parent().unwrap());
        }
        cluster.start().await;
        cluster.elect_uncleanly().await;
        let client = Client(cluster);
        assert_eq!(client.state().await, Err(code::TRANSACTIONAL_ID_NOT_FOUND));
        cluster.pause(15 * SECOND).await;
        let known = client.begin(TXN_V1, 20 * SECOND).await;
        client.await_ends(TOPIC, 0, (0, 2)).await;
        client.await_ends(TOPIC, 0, (1, 3)).await;
        client.end(4, known, true).await.unwrap();
        assert_eq!(client.await_ends(TOPIC, 0, (4, 4)).await, [0]);
    });
}

#[test]
fn a_transaction_that_a_power_cut_took_from_its_coordinator_is_not_committed_with_the_next() {
    let settings =
        ["transaction.state.log.replication.factor=1", "transaction.state.log.min.isr=1", "log.flush.interval.ms=1000"];
    scenario(3, &settings, async |cluster| {
        Client(cluster).init(60 * SECOND).await;
        let coordinator = cluster.leader(TRANSACTIONS_TOPIC, 0).await;
        let other = cluster.nodes().into_iter().find(|node| *node != coordinator).unwrap();
        // A write that was not fsynced may survive a power cut, so try repeatedly.
        for attempt in 0.. {
            let (topic, producer) = (format!("lone{attempt}"), Client(cluster).init(60 * SECOND).await);
            cluster.place(&topic, &[&[other.0]], &[]).await;
            cluster.pause(2 * SECOND).await;
            assert_eq!(Client(cluster).write(TXN_V2, producer, &topic, 0, 0).await, code::NONE);
            cluster[coordinator].cut_power();
            cluster.start().await;
            let client = Client(cluster);
            if client.state().await.unwrap() == "Empty" {
                let next = client.init(60 * SECOND).await;
                assert_eq!(client.write(TXN_V2, next, &topic, 0, 0).await, code::NONE);
                client.end(5, next, true).await.unwrap();
                return assert_eq!(client.await_ends(&topic, 0, (4, 4)).await, [0]);
            }
            assert!(attempt < 20, "no power cut has lost the transaction");
        }
    });
}

#[test]
fn a_deposed_coordinator_does_not_mistake_a_later_commit_for_a_retry() {
    scenario(3, &[], async |cluster| {
        let producer = Client(cluster).begin(TXN_V1, 60 * SECOND).await;
        Client(cluster).end(4, producer, true).await.unwrap();
        Client(cluster).await_result(true).await;
        cluster.pause(SECOND).await;
        let coordinator = cluster.leader(TRANSACTIONS_TOPIC, 0).await;
        let mut deposed = cluster.leader_link(TRANSACTIONS_TOPIC, 0).await;
        cluster.isolate(coordinator);
        assert!(RETRIABLE.contains(&deposed.call(4, &end_request(producer, true)).await.error_code));
    });
}

#[test]
fn a_commit_that_cannot_reach_its_partition_is_not_aborted_as_hanging() {
    // The cut must not keep the coordinator from its own log, or from the controller.
    scenario(3, &["transaction.max.timeout.ms=20000", "transaction.state.log.replication.factor=1"], async |cluster| {
        let producer = Client(cluster).init(20 * SECOND).await;
        let (coordinator, controller) = (cluster.leader(TRANSACTIONS_TOPIC, 0).await, cluster.controller().await);
        let other = cluster.nodes().into_iter().find(|node| ![coordinator, controller].contains(node)).unwrap();
        cluster.place("lone", &[&[other.0]], &[]).await;
        assert_eq!(Client(cluster).write(TXN_V2, producer, "lone", 0, 0).await, code::NONE);
        cluster.cut(coordinator, other);
        Client(cluster).end(5, producer, true).await.unwrap();
        cluster.pause(60 * SECOND).await;
        cluster.heal();
        assert_eq!(Client(cluster).await_ends("lone", 0, (2, 2)).await, [0; 0]);
    });
}

#[test]
fn partitions_are_added_all_or_none_and_a_deleted_one_needs_no_marker() {
    scenario(1, &[], async |cluster| {
        let client = Client(cluster);
        let producer = client.init(60 * SECOND).await;
        assert_eq!(
            client.add(3, producer, &[0, 2]).await,
            [code::OPERATION_NOT_ATTEMPTED, code::UNKNOWN_TOPIC_OR_PARTITION]
        );
        assert_eq!(client.state().await, Ok("Empty".into()));
        assert_eq!(client.add(3, producer, &[0]).await, [code::NONE]);
        let deletion = DeleteTopicsRequest { topic_names: vec![TOPIC.into()], timeout_ms: 5000, ..Default::default() };
        assert_eq!(cluster.ask(NODE.0, 5, &deletion).await.unwrap().responses[0].error_code, code::NONE);
        assert_eq!([client.end(4, producer, true).await, client.end(4, producer, true).await], [Ok(producer); 2]);
    });
}

#[test]
fn transactions_are_listed_by_state_age_and_pattern() {
    scenario(1, &[], async |cluster| {
        let client = Client(cluster);
        let producer = client.begin(TXN_V1, 60 * SECOND).await;
        client.call(5, &init_request("idle", SECOND), |it| it.error_code).await;
        cluster.pause(2 * SECOND).await;
        let list = async |request: ListTransactionsRequest| {
            let response = client.call_once(2, &request).await.unwrap();
            let ids: Vec<_> = response.transaction_states.into_iter().map(|it| it.transactional_id).collect();
            (response.error_code, ids.join(" "), response.unknown_state_filters.join(" "))
        };
        let open =
            || ListTransactionsRequest { state_filters: vec!["Ongoing".into(), "Odd".into()], ..Default::default() };
        let named =
            |it: &str| ListTransactionsRequest { transactional_id_pattern: Some(it.into()), ..Default::default() };
        assert_eq!(
            list(ListTransactionsRequest { duration_filter: 1000, ..open() }).await,
            (0, ID.into(), "Odd".into())
        );
        assert_eq!(list(ListTransactionsRequest { duration_filter: 9000, ..open() }).await.1, "");
        assert_eq!(list(ListTransactionsRequest { producer_id_filters: vec![producer.0], ..named("") }).await.1, ID);
        assert_eq!([list(named(r"i\w+")).await.1, list(named(".*")).await.1], ["idle", "copier idle"]);
        assert_eq!(list(named("a)|(b")).await.0, code::INVALID_REGULAR_EXPRESSION);
    });
}

#[test]
fn a_full_coordinator_refuses_new_ids_until_old_ones_expire() {
    let expiry =
        ["transactional.id.expiration.ms=60000", "transaction.remove.expired.transaction.cleanup.interval.ms=1000"];
    scenario(1, &expiry, async |cluster| {
        cluster[NODE].config.core_memory_bytes = 2 << 20;
        cluster[NODE].crash_and_restart().await;
        let client = Client(cluster);
        let producer = client.init(600 * SECOND).await;
        let init =
            async |id: String, timeout| client.call_once(5, &init_request(&id, timeout)).await.unwrap().error_code;
        assert_eq!(init(String::new(), SECOND).await, code::INVALID_REQUEST);
        assert_eq!(init(ID.into(), 901 * SECOND).await, code::INVALID_TRANSACTION_TIMEOUT);
        let mut codes = Vec::new();
        for count in 0..60 {
            codes.push(init(format!("{count:30000}"), SECOND).await);
        }
        codes.dedup();
        assert_eq!(codes, [code::NONE, code::COORDINATOR_NOT_AVAILABLE]);
        assert_eq!(client.add(3, producer, &[0]).await, [code::NONE]);

        cluster.pause(62 * SECOND).await;
        assert_eq!(init("y".repeat(30_000), SECOND).await, code::NONE);
        cluster[NODE].crash_and_restart().await;
        let listed = Client(cluster).call(2, &ListTransactionsRequest::default(), |it| it.error_code).await;
        assert_eq!((listed.transaction_states.len(), Client(cluster).state().await), (2, Ok("Ongoing".into())));
    });
}
