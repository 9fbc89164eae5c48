//! ListConfigResources.

use super::{BROKER_RESOURCE, CLIENT_METRICS_RESOURCE, GROUP_RESOURCE, LOGGER_RESOURCE};
use crate::protocol::wire::describe_configs::TOPIC_RESOURCE;
use crate::protocol::wire::list_config_resources::{
    ConfigResource, ListConfigResourcesRequest, ListConfigResourcesResponse,
};
use crate::server::api::authorize::DescribeConfigs;
use crate::server::api::{Call, Handler, code};

const TYPES: [i8; 5] = [GROUP_RESOURCE, CLIENT_METRICS_RESOURCE, LOGGER_RESOURCE, BROKER_RESOURCE, TOPIC_RESOURCE];

impl Handler for ListConfigResourcesRequest {
    async fn handle(self, call: &mut Call) -> ListConfigResourcesResponse {
        if let Err(error_code) = call.authorize_cluster(DescribeConfigs) {
            return ListConfigResourcesResponse { error_code, ..Default::default() };
        }
        if !self.resource_types.iter().all(|kind| TYPES.contains(kind)) {
            return ListConfigResourcesResponse { error_code: code::UNSUPPORTED_VERSION, ..Default::default() };
        }
        let image = call.api.broker.image();
        let names = |kind| match kind {
            GROUP_RESOURCE => image.configured_groups().cloned().collect(),
            TOPIC_RESOURCE => image.topics().map(|topic| topic.name.to_string()).collect(),
            BROKER_RESOURCE | LOGGER_RESOURCE => {
                call.brokers(&image).online_endpoints().iter().map(|it| it.node_id.to_string()).collect()
            }
            _ => Vec::new(),
        };
        let is_wanted =
            |kind: &i8| call.version > 0 && (self.resource_types.is_empty() || self.resource_types.contains(kind));
        let resources = TYPES.into_iter().filter(is_wanted).flat_map(|resource_type| {
            names(resource_type).into_iter().map(move |resource_name| ConfigResource { resource_name, resource_type })
        });
        ListConfigResourcesResponse { config_resources: resources.collect(), ..Default::default() }
    }
}
