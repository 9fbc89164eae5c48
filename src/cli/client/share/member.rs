//! The membership of a share consumer that subscribes to one topic.

use std::collections::BTreeSet;
use std::time::Duration;

use super::ShareSession;
use crate::cli::client::{Result, check_with};
use crate::model::{TopicId, Uuid};
use crate::protocol::wire::group::consumer_group_heartbeat::LEAVING;
use crate::protocol::wire::share::share_group_heartbeat::{ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse};
use crate::protocol::wire::{code, millis};

const JOINING: i32 = 0;

pub struct ShareMember {
    group: String,
    id: String,
    topic: String,
    topic_id: TopicId,
    epoch: i32,
    partitions: BTreeSet<i32>,
}

impl ShareMember {
    pub fn new(group: &str, topic: &str, topic_id: TopicId) -> Self {
        let id = Uuid::from_random(fastrand::u64(..), fastrand::u64(..)).to_string();
        Self { group: group.into(), id, topic: topic.into(), topic_id, epoch: JOINING, partitions: BTreeSet::new() }
    }

    pub fn group(&self) -> &str {
        &self.group
    }

    pub fn topic(&self) -> (&str, TopicId) {
        (&self.topic, self.topic_id)
    }

    /// The assigned partitions. Other members may be assigned the same ones.
    pub fn partitions(&self) -> &BTreeSet<i32> {
        &self.partitions
    }

    pub fn has_joined(&self) -> bool {
        self.epoch != JOINING
    }

    pub fn new_session(&self) -> ShareSession {
        ShareSession::new(&self.group, &self.id, self.topic_id)
    }

    /// It always has the subscription, so that the response has the assignment even if an earlier one was lost.
    pub fn heartbeat_request(&self) -> ShareGroupHeartbeatRequest {
        ShareGroupHeartbeatRequest {
            subscribed_topic_names: Some(vec![self.topic.clone()]),
            ..self.request(self.epoch)
        }
    }

    pub fn leave_request(&self) -> ShareGroupHeartbeatRequest {
        self.request(LEAVING)
    }

    fn request(&self, member_epoch: i32) -> ShareGroupHeartbeatRequest {
        let (group_id, member_id) = (self.group.clone(), self.id.clone());
        ShareGroupHeartbeatRequest { group_id, member_id, member_epoch, ..Default::default() }
    }

    /// Returns the time until the next heartbeat. A member that the group has removed joins again with that one.
    pub fn on_heartbeat(&mut self, response: ShareGroupHeartbeatResponse) -> Result<Duration> {
        const REMOVED: [i16; 3] = [code::UNKNOWN_MEMBER_ID, code::FENCED_MEMBER_EPOCH, code::GROUP_ID_NOT_FOUND];
        if self.has_joined() && REMOVED.contains(&response.error_code) {
            (self.epoch, self.partitions) = (JOINING, BTreeSet::new());
            return Ok(Duration::ZERO);
        }
        check_with(response.error_code, response.error_message)?;
        self.epoch = response.member_epoch;
        if let Some(assignment) = response.assignment {
            let own = assignment.topic_partitions.into_iter().filter(|topic| topic.topic_id == self.topic_id);
            self.partitions = own.flat_map(|topic| topic.partitions).collect();
        }
        Ok(millis(response.heartbeat_interval_ms))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::wire::group::consumer_group_heartbeat::{Assignment, TopicPartitions};

    #[test]
    fn a_removed_member_joins_again_but_a_refused_join_is_an_error() {
        let mut member = ShareMember::new("g", "t", TopicId::default());
        let topic_partitions = vec![TopicPartitions { partitions: vec![2], ..Default::default() }];
        let assignment = Some(Assignment { topic_partitions });
        member.on_heartbeat(ShareGroupHeartbeatResponse { member_epoch: 3, assignment, ..Default::default() }).unwrap();
        member.on_heartbeat(ShareGroupHeartbeatResponse { member_epoch: 3, ..Default::default() }).unwrap();
        assert_eq!((member.heartbeat_request().member_epoch, member.partitions()), (3, &BTreeSet::from([2])));

        let not_found = ShareGroupHeartbeatResponse { error_code: code::GROUP_ID_NOT_FOUND, ..Default::default() };
        member.on_heartbeat(not_found.clone()).unwrap();
        assert_eq!((member.heartbeat_request().member_epoch, member.partitions().len()), (JOINING, 0));
        assert_eq!(member.on_heartbeat(not_found).unwrap_err().code(), Some(code::GROUP_ID_NOT_FOUND));
    }
}
