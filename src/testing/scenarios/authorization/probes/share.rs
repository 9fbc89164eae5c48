//! Probes for the requests of share groups. The rights on topics that need a session or a group are in `share`.

use super::{Probe, probe};
use crate::protocol::wire::share::alter_share_group_offsets::AlterShareGroupOffsetsRequest;
use crate::protocol::wire::share::delete_share_group_offsets::DeleteShareGroupOffsetsRequest;
use crate::protocol::wire::share::share_acknowledge::ShareAcknowledgeRequest;
use crate::protocol::wire::share::share_group_describe::ShareGroupDescribeRequest;
use crate::security::Operation::*;
use crate::testing::scenarios::authorization::resources::TestResources;
use crate::testing::scenarios::authorization::test_broker::{on_group, on_topic};
use crate::testing::scenarios::share::requests::{describe_offsets_request, join_request, share_fetch_request};

pub fn share_groups(TestResources { topic, topic_id, .. }: TestResources) -> Vec<Probe> {
    let group = "queue";
    let (group_id, member_id) = (Some(group.into()), Some("member".into()));
    let acknowledge = ShareAcknowledgeRequest { group_id, member_id, share_session_epoch: -1, ..Default::default() };
    let describe = ShareGroupDescribeRequest { group_ids: vec!["other".into()], include_authorized_operations: true };
    vec![
        probe(.., join_request(group, "member", &[topic]))
            .needs([on_group(Read, group)])
            .needs([on_topic(Describe, topic)]),
        probe(.., share_fetch_request(group, "member", 0, topic_id, &[0]))
            .needs([on_group(Read, group)])
            .needs([on_topic(Read, topic)]),
        probe(.., acknowledge).needs([on_group(Read, group)]),
        probe(.., describe).needs([on_group(Describe, "other")]),
        probe(.., describe_offsets_request(group, Some(topic)))
            .needs([on_group(Describe, group)])
            .needs([on_topic(Describe, topic)]),
        probe(.., AlterShareGroupOffsetsRequest { group_id: group.into(), topics: Vec::new() })
            .needs([on_group(Read, group)]),
        probe(.., DeleteShareGroupOffsetsRequest { group_id: group.into(), topics: Vec::new() })
            .needs([on_group(Delete, group)]),
    ]
}
