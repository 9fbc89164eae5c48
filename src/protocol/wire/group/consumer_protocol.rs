//! The subscription and assignment formats of classic groups with the protocol type `consumer`.

use bytes::Bytes;

use super::Versioned;
use crate::protocol::wire::message;

pub const PROTOCOL_TYPE: &str = "consumer";
pub const NEWEST_VERSION: i16 = 3;

impl Versioned for SubscribedTopics {}
impl Versioned for Subscription {}
impl Versioned for Assignment {}

message! {
    /// How every version of a subscription begins. Some clients get the rest wrong.
    pub struct SubscribedTopics {
        topics: Vec<String>,
    }

    pub struct Subscription {
        topics: Vec<String>,
        user_data: Option<Bytes>,
        owned_partitions: Vec<TopicPartition> [1..],
        generation_id: i32 [2..] = -1,
        rack_id: Option<String> [3..],
    }

    pub struct Assignment {
        assigned_partitions: Vec<TopicPartition>,
        user_data: Option<Bytes>,
    }

    pub struct TopicPartition {
        topic: String,
        partitions: Vec<i32>,
    }
}
