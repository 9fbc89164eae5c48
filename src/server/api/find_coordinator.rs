//! FindCoordinator, which also creates the coordinators' topics when they are first needed.

use std::sync::Arc;

use super::authorize::{ClusterAction, Describe, Group, TransactionalId};
use super::auto_creation::CREATION_TIMEOUT;
use super::code::{self, Code};
use super::{Call, Handler};
use crate::cluster::controller::ControllerError;
use crate::cluster::metadata::{Image, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::coordinator::group::offsets_topic;
use crate::coordinator::runtime::partition_of;
use crate::coordinator::transaction::transactions_topic;
use crate::protocol::wire::find_coordinator::{Coordinator, FindCoordinatorRequest, FindCoordinatorResponse};
use crate::protocol::wire::leader::NodeEndpoint;

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const SHARE: i8 = 2;

type NoCoordinator = (Code, String);

/// The topic in which a kind of coordinator stores its state.
#[derive(Clone, Copy)]
pub enum InternalTopic {
    Offsets,
    Transactions,
}

impl InternalTopic {
    fn topic(self) -> &'static str {
        match self {
            Self::Offsets => OFFSETS_TOPIC,
            Self::Transactions => TRANSACTIONS_TOPIC,
        }
    }
}

impl Handler for FindCoordinatorRequest {
    async fn handle(self, call: &mut Call) -> FindCoordinatorResponse {
        let kind = if self.key_type == GROUP { InternalTopic::Offsets } else { InternalTopic::Transactions };
        let keys = if call.version >= 4 { self.coordinator_keys } else { vec![self.key] };
        let checks: Vec<_> = keys.iter().map(|key| check(call, self.key_type, key)).collect();
        // An unauthorized client cannot trigger the topic's creation.
        let is_wanted = checks.iter().any(Result::is_ok);
        let image = if is_wanted { image_with(call, kind).await } else { Ok(call.api.broker.image()) };
        let find = |(key, check): (String, Result<(), NoCoordinator>)| {
            let found = check.and(image.clone()).and_then(|image| locate(call, &image, kind, &key));
            let not_found = |(error_code, message)| Coordinator {
                node_id: -1,
                port: -1,
                error_code,
                error_message: Some(message),
                ..Default::default()
            };
            Coordinator { key, ..found.unwrap_or_else(not_found) }
        };
        let mut coordinators: Vec<_> = keys.into_iter().zip(checks).map(find).collect();
        if call.version >= 4 {
            return FindCoordinatorResponse { coordinators, ..Default::default() };
        }
        let Coordinator { node_id, host, port, error_code, error_message, .. } = coordinators.remove(0);
        FindCoordinatorResponse { node_id, host, port, error_code, error_message, ..Default::default() }
    }
}

fn check(call: &Call, key_type: i8, key: &str) -> Result<(), NoCoordinator> {
    let denied = |code| (code, "authorization failed".into());
    match key_type {
        GROUP => call.authorize(Describe, Group, key).map_err(denied),
        TRANSACTION => call.authorize(Describe, TransactionalId, key).map_err(denied),
        SHARE => {
            call.authorize_cluster(ClusterAction).map_err(denied)?;
            Err((
                code::COORDINATOR_NOT_AVAILABLE,
                "there is no share coordinator; the group coordinator has the state".into(),
            ))
        }
        _ => Err((code::INVALID_REQUEST, "the key's type is unknown".into())),
    }
}

/// Returns an image that has the kind's topic, creating it if necessary. The topic may be missing if its creation has
/// only just begun.
pub async fn image_with(call: &Call, kind: InternalTopic) -> Result<Arc<Image>, NoCoordinator> {
    let (broker, name) = (&call.api.broker, kind.topic());
    let image = broker.image();
    if image.topic(name).is_none() {
        let (topic, settings) = match kind {
            InternalTopic::Offsets => (offsets_topic(&broker.config, &image), "offsets.topic"),
            InternalTopic::Transactions => (transactions_topic(&broker.config, &image), "transaction.state.log"),
        };
        let creation = broker.controller.create_topics(vec![topic], false);
        let results = broker.host.timeout_at(broker.host.now() + CREATION_TIMEOUT, creation).await;
        let result = results.unwrap_or(Err(ControllerError::Unavailable)).and_then(|mut results| results.remove(0));
        if let Some(error) = result.err().filter(|error| !matches!(error, ControllerError::TopicExists(_))) {
            let problem = format!("{name} cannot be created with the settings {settings}.*: {error}");
            let (now, warning) = (broker.host.now(), format_args!("a client finds no coordinator; {problem}"));
            match kind {
                InternalTopic::Offsets => call.api.groups.shared().limits().warn(now, warning),
                InternalTopic::Transactions => call.api.transactions.shared().limits().warn(now, warning),
            }
            return Err((code::COORDINATOR_NOT_AVAILABLE, problem));
        }
    }
    Ok(broker.image())
}

fn locate(call: &Call, image: &Image, kind: InternalTopic, key: &str) -> Result<Coordinator, NoCoordinator> {
    let leader = image.topic(kind.topic()).and_then(|topic| topic.partitions[partition_of(key, topic)].leader);
    let found = leader.and_then(|leader| {
        let NodeEndpoint { node_id, host, port, .. } = call.brokers(image).online_endpoint(leader)?;
        Some(Coordinator { node_id, host, port, ..Default::default() })
    });
    found.ok_or_else(|| (code::COORDINATOR_NOT_AVAILABLE, "the key's partition has no leader".into()))
}
