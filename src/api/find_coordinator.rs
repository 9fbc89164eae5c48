//! FindCoordinator, which also creates `__consumer_offsets` when a group first needs it.

use std::sync::Arc;

use super::code::{self, Code};
use super::metadata::CREATION_PATIENCE;
use super::{Call, Handler, routing};
use crate::controller::Refusal;
use crate::coordinator::partition_of;
use crate::group::{OFFSETS_TOPIC, offsets_topic};
use crate::metadata::Image;
use crate::wire::find_coordinator::{Coordinator, FindCoordinatorRequest, FindCoordinatorResponse};
use crate::wire::leader::NodeEndpoint;

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const SHARE: i8 = 2;

type Absence = (Code, String);

impl Handler for FindCoordinatorRequest {
    async fn handle(self, call: &mut Call) -> FindCoordinatorResponse {
        let image = match self.key_type {
            GROUP => image_with_offsets_topic(call).await,
            TRANSACTION | SHARE => Err((code::COORDINATOR_NOT_AVAILABLE, "only groups have coordinators".into())),
            _ => Err((code::INVALID_REQUEST, "the key's type is unknown".into())),
        };
        let find = |key: String| {
            let found = image.clone().and_then(|image| locate(&image, &call.caller.listener, &key));
            let nobody = |(error_code, message)| Coordinator {
                node_id: -1,
                port: -1,
                error_code,
                error_message: Some(message),
                ..Default::default()
            };
            Coordinator { key, ..found.unwrap_or_else(nobody) }
        };
        if call.version >= 4 {
            let coordinators = self.coordinator_keys.into_iter().map(find).collect();
            return FindCoordinatorResponse { coordinators, ..Default::default() };
        }
        let Coordinator { node_id, host, port, error_code, error_message, .. } = find(self.key);
        FindCoordinatorResponse { node_id, host, port, error_code, error_message, ..Default::default() }
    }
}

async fn image_with_offsets_topic(call: &Call) -> Result<Arc<Image>, Absence> {
    let broker = &call.api.broker;
    if broker.image().topic(OFFSETS_TOPIC).is_none() {
        let creation = broker.controller.create_topics(vec![offsets_topic(&broker.config.groups)], false);
        let outcomes = broker
            .host
            .until(broker.host.now() + CREATION_PATIENCE, creation)
            .await
            .unwrap_or(Err(Refusal::Unavailable));
        let outcome = outcomes.and_then(|mut outcomes| outcomes.remove(0));
        if let Some(refusal) = outcome.err().filter(|refusal| !matches!(refusal, Refusal::TopicExists(_))) {
            let problem = format!("{OFFSETS_TOPIC} cannot be created with the settings offsets.topic.*: {refusal}");
            call.api.groups.shared().warn(broker.host.now(), format_args!("no group has a coordinator; {problem}"));
            return Err((code::COORDINATOR_NOT_AVAILABLE, problem));
        }
    }
    Ok(broker.image())
}

fn locate(image: &Image, listener: &str, group_id: &str) -> Result<Coordinator, Absence> {
    let leader = image.topic(OFFSETS_TOPIC).and_then(|topic| topic.partitions[partition_of(group_id, topic)].leader);
    let found = leader.and_then(|leader| {
        let NodeEndpoint { node_id, host, port, .. } = routing::address(image, listener, leader)?;
        Some(Coordinator { node_id, host, port, ..Default::default() })
    });
    found.ok_or_else(|| (code::COORDINATOR_NOT_AVAILABLE, "the group's partition has no leader".into()))
}
