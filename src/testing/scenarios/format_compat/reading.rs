//! Starts a node on a data directory, and reports everything that clients can observe as `subject: fact` lines.

use std::collections::BTreeSet;
use std::fmt::Display;

use super::{NODE, WRITING_TIME, cluster, password_of};
use crate::config::Mechanism;
use crate::model::Timestamp;
use crate::protocol::checksum;
use crate::protocol::record::{self, BatchHeader, Marker};
use crate::protocol::wire::describe_client_quotas::DescribeClientQuotasRequest;
use crate::protocol::wire::describe_configs::{DescribeConfigsRequest, DescribeConfigsResource};
use crate::protocol::wire::fetch::FetchRequest;
use crate::protocol::wire::group::Versioned;
use crate::protocol::wire::group::consumer_group_describe::ConsumerGroupDescribeRequest;
use crate::protocol::wire::group::consumer_protocol::{Assignment, Subscription};
use crate::protocol::wire::group::describe_groups::DescribeGroupsRequest;
use crate::protocol::wire::group::list_groups::ListGroupsRequest;
use crate::protocol::wire::group::offset_fetch::OffsetFetchRequest;
use crate::protocol::wire::group::streams_group_describe::StreamsGroupDescribeRequest;
use crate::protocol::wire::metadata::MetadataRequest;
use crate::protocol::wire::offset_for_leader_epoch::{
    OffsetForLeaderEpochRequest, OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use crate::protocol::wire::scram_credentials::DescribeUserScramCredentialsRequest;
use crate::protocol::wire::share::share_group_describe::ShareGroupDescribeRequest;
use crate::protocol::wire::transaction::describe_producers::{DescribeProducersRequest, TopicRequest};
use crate::protocol::wire::transaction::describe_transactions::DescribeTransactionsRequest;
use crate::protocol::wire::transaction::end_txn::EndTxnRequest;
use crate::protocol::wire::transaction::list_transactions::ListTransactionsRequest;
use crate::server::api::code;
use crate::testing::scenarios::SECOND;
use crate::testing::scenarios::authorization::resources::find_coordinator_request;
use crate::testing::scenarios::authorization::test_broker::any_acl;
use crate::testing::scenarios::client::{TestConnection, bytes_of, fetch_request};
use crate::testing::scenarios::cluster::harness::{Cluster, dial};
use crate::testing::scenarios::compaction::keyed;
use crate::testing::scenarios::sasl::authenticate;
use crate::testing::scenarios::server::Files;
use crate::testing::scenarios::settings::value;
use crate::testing::scenarios::share::requests::describe_offsets_request;
use crate::testing::sim::World;

/// The resource types that have configs, each with the config source of its own overrides.
const TOPIC: (i8, i8) = (2, 1);
const ONE_NODE: (i8, i8) = (4, 2);
const EVERY_NODE: (i8, i8) = (4, 3);

pub fn facts(files: &Files) -> Vec<String> {
    let world = World::new(2);
    let mut cluster = cluster(&world, &["log.cleaner.backoff.ms=86400000"]);
    cluster[NODE].machine.jump_clock(WRITING_TIME.as_millis() as i64);
    world.run(async {
        cluster[NODE].install(files).await;
        cluster.start().await;
        let mut reader = Reader { cluster: &cluster, admin: cluster[NODE].connect(0).await, facts: Vec::new() };
        let partitions = reader.metadata().await;
        reader.acls_and_quotas().await;
        reader.users().await;
        let timeout = value(&mut reader.admin, (32, "configured"), "consumer.session.timeout.ms").await.0;
        reader.note("session timeout of a configured group", timeout);
        for (topic, index) in &partitions {
            reader.partition(topic, *index).await;
        }
        let groups = reader.groups().await;
        reader.transactions().await;
        for group in groups {
            reader.offsets(&format!("offsets of {group} after the commits"), &group).await;
        }
        for (topic, index) in &partitions {
            reader.append(topic, *index).await;
        }
        let producer = reader.admin.producer_id().await;
        reader.note("next producer id", producer);
        reader.facts
    })
}

/// Connects to the group coordinator (0) or the transaction coordinator (1), once it has loaded.
pub async fn coordinator(cluster: &Cluster, kind: i8) -> TestConnection {
    let find = async || {
        let found = cluster[NODE].connect(0).await.call(3, &find_coordinator_request(kind, "any")).await;
        if found.error_code != code::NONE {
            return Err(found.error_code);
        }
        let mut link = dial(&cluster.host(), found.node_id).await.unwrap();
        let code = match kind {
            0 => link.call(5, &ListGroupsRequest::default()).await.error_code,
            _ => link.call(0, &ListTransactionsRequest::default()).await.error_code,
        };
        if code == code::NONE { Ok(link) } else { Err(code) }
    };
    cluster.eventually("a coordinator", find).await
}

/// Sorts the items, because releases may list them in any order.
fn listed(items: impl IntoIterator<Item: Display>) -> String {
    let mut items = Vec::from_iter(items.into_iter().map(|item| item.to_string()));
    items.sort();
    if items.is_empty() { "none".into() } else { items.join("; ") }
}

fn text(bytes: Option<&[u8]>) -> String {
    match bytes {
        None => "null".into(),
        Some(long) if long.len() > 40 => format!("({} bytes with CRC {:08x})", long.len(), checksum::crc32(long)),
        Some(short) => short.escape_ascii().to_string(),
    }
}

fn describe_batch(header: &BatchHeader, batch: &[u8]) -> String {
    let mut words = vec![format!("epoch {}", header.leader_epoch()), format!("{:?}", header.codec())];
    if let Some(it) = header.producer() {
        let kind = if it.is_transactional { "transactional" } else { "idempotent" };
        words.push(format!("{kind} {}/{}/{}", it.id, it.epoch, it.first));
    }
    match Marker::read(batch) {
        Some(marker) => words.push(if marker.is_commit { "commit" } else { "abort" }.into()),
        None => record::for_each_record(batch, |it| {
            words.push(format!("{} at {} {}={}", it.offset, it.timestamp, text(it.key), text(it.value)));
        })
        .unwrap(),
    }
    words.join(", ")
}

struct Reader<'a> {
    cluster: &'a Cluster,
    admin: TestConnection,
    facts: Vec<String>,
}

impl Reader<'_> {
    fn note(&mut self, subject: impl Display, fact: impl Display) {
        self.facts.push(format!("{subject}: {fact}"));
    }

    async fn settings(&mut self, (resource_type, source): (i8, i8), name: &str) -> String {
        let resource = DescribeConfigsResource { resource_type, resource_name: name.into(), configuration_keys: None };
        let request = DescribeConfigsRequest { resources: vec![resource], ..Default::default() };
        let all = self.admin.call(4, &request).await.results.remove(0).configs;
        let own = all.into_iter().filter(|it| it.config_source == source);
        listed(own.map(|it| format!("{}={}", it.name, it.value.unwrap_or_default())))
    }

    /// Returns the partitions of the non-internal topics.
    async fn metadata(&mut self) -> Vec<(String, i32)> {
        let (metadata, mut partitions) = (self.admin.call(12, &MetadataRequest::default()).await, Vec::new());
        self.note("cluster", metadata.cluster_id.unwrap());
        for (subject, kind, name) in
            [("settings of the cluster", EVERY_NODE, ""), ("settings of the node", ONE_NODE, "1")]
        {
            let settings = self.settings(kind, name).await;
            self.note(subject, settings);
        }
        self.note("topics", listed(metadata.topics.iter().flat_map(|topic| &topic.name)));
        for topic in metadata.topics {
            let (name, replicas) = (topic.name.unwrap(), topic.partitions.iter().map(|it| &it.replica_nodes));
            let (replicas, settings) = (Vec::from_iter(replicas), self.settings(TOPIC, &name).await);
            self.note(format!("topic {name}"), format!("{} on {replicas:?} with {settings}", topic.topic_id));
            let indexes = topic.partitions.iter().map(|it| it.partition_index).filter(|_| !topic.is_internal);
            partitions.extend(indexes.map(|index| (name.clone(), index)));
        }
        partitions
    }

    async fn acls_and_quotas(&mut self) {
        let resources = self.admin.call(3, &any_acl()).await.resources;
        let acls = resources.iter().flat_map(|on| {
            let resource = format!("{} of type {} and pattern {}", on.resource_name, on.resource_type, on.pattern_type);
            on.acls.iter().map(move |it| {
                let (who, what) = ((&it.principal, &it.host), (it.permission_type, it.operation));
                format!("{}@{} has permission {} for operation {} on {resource}", who.0, who.1, what.0, what.1)
            })
        });
        self.note("ACLs", listed(acls));
        let entries = self.admin.call(1, &DescribeClientQuotasRequest::default()).await.entries.unwrap();
        let quotas = entries.iter().map(|entry| {
            let entity = entry.entity.iter().map(|it| format!("{} {:?}", it.entity_type, it.entity_name));
            let values = entry.values.iter().map(|it| format!("{}={}", it.key, it.value));
            format!("({}) has {}", listed(entity), listed(values))
        });
        self.note("quotas", listed(quotas));
    }

    async fn users(&mut self) {
        let (server, mut users) = (&self.cluster[NODE], Vec::new());
        for found in self.admin.call(0, &DescribeUserScramCredentialsRequest::default()).await.results {
            for info in found.credential_infos {
                let mechanism = if info.mechanism == 1 { Mechanism::ScramSha256 } else { Mechanism::ScramSha512 };
                let link = &mut TestConnection::dial(&server.host(), server.machine.name(), 9094).await.unwrap();
                authenticate(link, server, (mechanism, &found.user, &password_of(&found.user))).await.unwrap();
                users.push(format!("{} logs in by {mechanism} with {} iterations", found.user, info.iterations));
            }
        }
        self.note("users", listed(users));
    }

    async fn partition(&mut self, topic: &str, index: i32) {
        let (name, link) = (format!("{topic}-{index}"), &mut self.cluster.leader_link(topic, index).await);
        let start = if index == 0 { link.list_offset(topic, -2).await.offset } else { 0 };
        let (mut next, mut aborted, mut batches) = (start, BTreeSet::new(), Vec::new());
        let (stable, end) = loop {
            let request = fetch_request(topic, &[(index, next)]);
            let committed = link.fetch_with(&FetchRequest { isolation_level: 1, ..request.clone() }).await.remove(0);
            aborted.extend(committed.aborted_transactions.iter().flatten().map(|it| (it.first_offset, it.producer_id)));
            let data = link.fetch_with(&request).await.remove(0);
            assert_eq!((committed.error_code, data.error_code), (code::NONE, code::NONE), "{name} at {next}");
            let Some((header, batch)) = record::batches(bytes_of(&data)).next() else {
                break (data.last_stable_offset, data.high_watermark);
            };
            next = record::verify(batch).unwrap().next_offset().0;
            batches.push((header.base_offset(), describe_batch(header, batch), batch.to_vec()));
        };
        self.note(&name, format!("{} batches from {start} to {end}, stable below {stable}", batches.len()));
        batches.iter().for_each(|(base, describe_batch, _)| self.note(format!("{name} at {base}"), describe_batch));
        self.note(format!("{name} aborted"), format!("{:?}", Vec::from_iter(aborted)));

        let headers = || batches.iter().map(|(_, _, batch)| BatchHeader::view(batch).unwrap());
        for leader_epoch in BTreeSet::from_iter(headers().map(|header| header.leader_epoch().0)) {
            let partitions = vec![OffsetForLeaderPartition { partition: index, leader_epoch, ..Default::default() }];
            let topics = vec![OffsetForLeaderTopic { topic: topic.into(), partitions }];
            let found = link.call(4, &OffsetForLeaderEpochRequest { topics, ..Default::default() }).await;
            self.note(format!("{name} end of epoch {leader_epoch}"), found.topics[0].partitions[0].end_offset);
        }
        if index == 0 {
            self.note(format!("{name} first from time 2500"), link.list_offset(topic, 2500).await.offset);
        }
        let topics = vec![TopicRequest { name: topic.into(), partition_indexes: vec![index] }];
        let producers = link.call(0, &DescribeProducersRequest { topics }).await.topics.remove(0).partitions.remove(0);
        let producers = producers.active_producers.into_iter().map(|it| {
            let open = it.current_txn_start_offset;
            format!("{}/{}/{} open from {open}", it.producer_id, it.producer_epoch, it.last_sequence)
        });
        self.note(format!("{name} producers"), listed(producers));
        if let Some(last) = headers().rposition(|header| header.producer().is_some_and(|it| !it.is_transactional)) {
            let retry = [&[0; 8], &batches[last].2[8..]].concat();
            self.note(format!("{name} retry"), format!("{:?}", link.produce_to(topic, index, retry.into()).await));
        }
    }

    async fn append(&mut self, topic: &str, index: i32) {
        let link = &mut self.cluster.leader_link(topic, index).await;
        let keyed = keyed(Default::default(), Timestamp(9000), "new=1");
        let base = link.produce_to(topic, index, keyed).await.unwrap();
        let data = link.fetch_with(&fetch_request(topic, &[(index, base)])).await.remove(0);
        assert_eq!((data.last_stable_offset, data.high_watermark), (base + 1, base + 1), "{topic}-{index}");
        self.note(format!("{topic}-{index} next offset"), base);
    }

    /// Returns the group ids.
    async fn groups(&mut self) -> Vec<String> {
        let link = &mut coordinator(self.cluster, 0).await;
        let mut groups = link.call(5, &ListGroupsRequest::default()).await.groups;
        groups.sort_by(|one, other| one.group_id.cmp(&other.group_id));
        self.note(
            "groups",
            listed(groups.iter().map(|it| format!("{} {} {}", it.group_id, it.group_type, it.group_state))),
        );
        for group in &groups {
            let members = match &*group.group_type {
                "classic" => classic_members(link, &group.group_id).await,
                "share" => share_members_and_offsets(link, &group.group_id).await,
                "streams" => streams_members(link, &group.group_id).await,
                _ => consumer_members(link, &group.group_id).await,
            };
            self.note(format!("members of {}", group.group_id), members);
            self.offsets(&format!("offsets of {}", group.group_id), &group.group_id).await;
        }
        groups.into_iter().map(|group| group.group_id).collect()
    }

    async fn offsets(&mut self, subject: &str, group: &str) {
        let link = &mut coordinator(self.cluster, 0).await;
        for (suffix, require_stable) in [("", false), (", if stable", true)] {
            let request = OffsetFetchRequest { group_id: group.into(), require_stable, ..Default::default() };
            let topics = link.call(7, &request).await.topics;
            let offsets = topics.iter().flat_map(|topic| {
                topic.partitions.iter().map(|it| {
                    let (partition_name, note) =
                        (format!("{}-{}", topic.name, it.partition_index), it.metadata.as_deref());
                    match it.error_code {
                        code::NONE => format!(
                            "{partition_name} at {} in epoch {} {note:?}",
                            it.committed_offset, it.committed_leader_epoch
                        ),
                        code => format!("{partition_name} has error {code}"),
                    }
                })
            });
            self.note(format!("{subject}{suffix}"), listed(offsets));
        }
    }

    /// Also commits the open transactions.
    async fn transactions(&mut self) {
        let link = &mut coordinator(self.cluster, 1).await;
        let all = link.call(0, &ListTransactionsRequest::default()).await.transaction_states;
        let ids = BTreeSet::from_iter(all.into_iter().map(|it| it.transactional_id));
        self.note("transactional ids", listed(&ids));
        let request = DescribeTransactionsRequest { transactional_ids: ids.into_iter().collect() };
        for found in link.call(0, &request).await.transaction_states {
            let (transactional_id, state) = (found.transactional_id, found.transaction_state);
            let (producer_id, producer_epoch, timeout) =
                (found.producer_id, found.producer_epoch, found.transaction_timeout_ms);
            let topics = listed(found.topics.iter().map(|it| format!("{} {:?}", it.topic, it.partitions)));
            let fact = format!("{state} as {producer_id}/{producer_epoch} within {timeout} ms on {topics}");
            self.note(format!("transaction {transactional_id}"), fact);
            if state == "Ongoing" {
                let end = EndTxnRequest { transactional_id, producer_id, producer_epoch, committed: true };
                assert_eq!(link.call(3, &end).await.error_code, code::NONE);
            }
        }
        self.cluster.pause(SECOND).await;
    }
}

async fn classic_members(link: &mut TestConnection, group: &str) -> String {
    let request = DescribeGroupsRequest { groups: vec![group.into()], ..Default::default() };
    let found = link.call(5, &request).await.groups.remove(0);
    listed(found.members.iter().map(|it| {
        let topics = Subscription::from_versioned(&it.member_metadata).unwrap().topics;
        let assigned = Assignment::from_versioned(&it.member_assignment).unwrap().assigned_partitions;
        let assigned = listed(assigned.iter().map(|it| format!("{} {:?}", it.topic, it.partitions)));
        let (id, instance, protocol) = (&it.member_id, &it.group_instance_id, &found.protocol_data);
        format!(
            "{id} as {instance:?} from {}{} wants {topics:?} by {protocol} and has {assigned}",
            it.client_id, it.client_host
        )
    }))
}

async fn streams_members(link: &mut TestConnection, group: &str) -> String {
    let request = StreamsGroupDescribeRequest { group_ids: vec![group.into()], ..Default::default() };
    listed(link.call(0, &request).await.groups.remove(0).members.iter().map(|it| {
        let tasks = it.assignment.active_tasks.iter().map(|tasks| (&tasks.subtopology_id, &tasks.partitions));
        format!("{} {} {:?}", it.member_id, it.member_epoch, Vec::from_iter(tasks))
    }))
}

async fn consumer_members(link: &mut TestConnection, group: &str) -> String {
    let request = ConsumerGroupDescribeRequest { group_ids: vec![group.into()], ..Default::default() };
    listed(link.call(0, &request).await.groups.remove(0).members.iter().map(|it| {
        let [assigned, target] = [&it.assignment, &it.target_assignment].map(|assignment| {
            listed(assignment.topic_partitions.iter().map(|it| format!("{} {:?}", it.topic_name, it.partitions)))
        });
        let (id, epoch, rack) = (&it.member_id, it.member_epoch, &it.rack_id);
        let (names, pattern) = (&it.subscribed_topic_names, &it.subscribed_topic_regex);
        format!(
            "{id} in epoch {epoch} on {rack:?} wants {names:?} and {pattern:?}, has {assigned}, and is to have {target}"
        )
    }))
}

async fn share_members_and_offsets(link: &mut TestConnection, group: &str) -> String {
    let request = ShareGroupDescribeRequest { group_ids: vec![group.into()], ..Default::default() };
    let members = link.call(1, &request).await.groups.remove(0).members;
    let members = members
        .iter()
        .map(|it| format!("{} in epoch {} wants {:?}", it.member_id, it.member_epoch, it.subscribed_topic_names));
    let topics = link.call(1, &describe_offsets_request(group, None)).await.groups.remove(0).topics;
    let offsets = topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|it| {
            format!("{}-{} starts at {} with lag {}", topic.topic_name, it.partition_index, it.start_offset, it.lag)
        })
    });
    listed(members.chain(offsets))
}
