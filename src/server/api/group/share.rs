//! ShareGroupHeartbeat and ShareGroupDescribe.

use super::admin::{check_topics, operations};
use super::membership::check_subscription;
use super::{client, code_of, decide, each_once};
use crate::cluster::metadata::OFFSETS_TOPIC;
use crate::coordinator::group::GroupError;
use crate::protocol::wire::share::share_group_describe::{
    DescribedGroup, ShareGroupDescribeRequest, ShareGroupDescribeResponse,
};
use crate::protocol::wire::share::share_group_heartbeat::{ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse};
use crate::server::api::authorize::{Describe, Read};
use crate::server::api::{Call, Handler};

impl Handler for ShareGroupHeartbeatRequest {
    fn coordinator(&self) -> Option<(&'static str, &str)> {
        Some((OFFSETS_TOPIC, &self.group_id))
    }

    async fn handle(self, call: &mut Call) -> ShareGroupHeartbeatResponse {
        let heartbeat = async {
            check_subscription(call, &self.group_id, self.subscribed_topic_names.iter().flatten())?;
            decide(call, Read, &self.group_id.clone(), |group, op| group.share_heartbeat(op, client(call), self)).await
        };
        heartbeat.await.unwrap_or_else(|error| ShareGroupHeartbeatResponse {
            error_code: code_of(&error),
            error_message: Some(error.to_string()),
            ..Default::default()
        })
    }
}

impl Handler for ShareGroupDescribeRequest {
    async fn handle(self, call: &mut Call) -> ShareGroupDescribeResponse {
        let includes_operations = self.include_authorized_operations;
        let refuse = |error: GroupError| DescribedGroup {
            error_code: code_of(&error),
            error_message: Some(error.to_string()),
            ..Default::default()
        };
        let describe = async move |call: &Call, group_id: String| {
            let found = decide(call, Describe, &group_id, |group, op| group.describe_share(op)).await;
            let found = found
                .and_then(|group| check_topics(call, group.members.iter().map(|it| &it.assignment)).map(|()| group));
            let authorized_operations = operations(call, &group_id, includes_operations && found.is_ok());
            DescribedGroup { group_id, authorized_operations, ..found.unwrap_or_else(refuse) }
        };
        ShareGroupDescribeResponse {
            groups: each_once(call, self.group_ids, String::as_str, describe).await,
            ..Default::default()
        }
    }
}
