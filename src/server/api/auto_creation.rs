//! Creates the topics that a request needs, with its client's permissions and quota (Kafka's AutoTopicCreationManager).

use std::time::Duration;

use super::Call;
use super::authorize::{Create, Topic};
use super::quotas::MutationQuota;
use crate::cluster::controller::{ControllerError, NewTopic};

/// How long a request waits for a topic that it auto-creates. The wait is short, because a client needs the response
/// most during a failover, and will retry.
pub const CREATION_TIMEOUT: Duration = Duration::from_secs(1);

pub struct AutoCreation {
    pub throttle_time_ms: i32,
    /// About the first topic that the controller refused.
    pub failure: Option<String>,
}

pub fn may_create(call: &Call, name: &str) -> bool {
    call.has_cluster_override(Create) || call.authorize(Create, Topic, name).is_ok()
}

/// Topics beyond the client's quota are left for its next request.
pub async fn create_on_demand(call: &Call, wanted: impl Iterator<Item = NewTopic>) -> AutoCreation {
    let (broker, quota) = (&call.api.broker, MutationQuota::of(call, true));
    let wanted: Vec<_> = wanted.take_while(|topic| quota.admit_topic(topic).is_ok()).collect();
    let names: Vec<_> = wanted.iter().map(|topic| topic.name.clone()).collect();
    let results =
        broker.host.timeout_at(broker.host.now() + CREATION_TIMEOUT, broker.controller.create_topics(wanted, false));
    let results = results.await.and_then(Result::ok).unwrap_or_default();
    let throttle_time_ms = quota.count(results.iter().flatten().map(|topic| topic.partitions as usize).sum());
    let mut errors = names.iter().zip(results).filter_map(|(name, it)| Some((name, it.err()?)));
    let refused = errors.find(|(_, error)| !matches!(error, ControllerError::TopicExists(_)));
    let failure = refused.map(|(name, error)| format!("the topic {name} cannot be created on demand: {error}"));
    if let Some(failure) = &failure {
        call.api.warnings.warn(&broker.host, format_args!("{failure}"));
    }
    AutoCreation { throttle_time_ms, failure }
}
