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
    /// Why a topic has not been created.
    pub failure: Option<String>,
}

pub fn may_create(call: &Call, name: &str) -> bool {
    call.has_cluster_override(Create) || call.authorize(Create, Topic, name).is_ok()
}

/// Topics beyond the client's quota are left for its next request.
pub async fn create_on_demand(call: &Call, wanted: impl Iterator<Item = NewTopic>) -> AutoCreation {
    let (broker, quota) = (&call.api.broker, MutationQuota::of(call, true));
    let mut obstacle = None;
    let mut admit = |topic: &NewTopic| {
        let is_admitted = quota.admit_topic(topic).is_ok();
        obstacle = (!is_admitted).then(|| "the client has used up its controller_mutation_rate".to_owned());
        is_admitted
    };
    let wanted: Vec<_> = wanted.take_while(|topic| admit(topic)).collect();
    let names: Vec<_> = wanted.iter().map(|topic| topic.name.clone()).collect();
    let results =
        broker.host.timeout_at(broker.host.now() + CREATION_TIMEOUT, broker.controller.create_topics(wanted, false));
    let results =
        results.await.map_or(Err("the controller has not answered yet".into()), |it| it.map_err(|it| it.to_string()));
    let results = results.map_err(|error| obstacle = Some(error)).unwrap_or_default();
    let throttle_time_ms = quota.count(results.iter().flatten().map(|topic| topic.partitions as usize).sum());
    let mut errors = names.iter().zip(results).filter_map(|(name, it)| Some((name, it.err()?)));
    let refused = errors.find(|(_, error)| !matches!(error, ControllerError::TopicExists(_)));
    let failure = refused.map(|(name, error)| format!("the topic {name} cannot be created on demand: {error}"));
    if let Some(failure) = &failure {
        call.api.warnings.warn(&broker.host, format_args!("{failure}"));
    }
    AutoCreation { throttle_time_ms, failure: failure.or(obstacle) }
}
