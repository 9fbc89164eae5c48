//! DescribeCluster.

use super::{Call, Handler, code, metadata};
use crate::wire::describe_cluster::{DescribeClusterBroker, DescribeClusterRequest, DescribeClusterResponse};
use crate::wire::metadata::MetadataResponseBroker;

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

impl Handler for DescribeClusterRequest {
    async fn handle(self, call: &mut Call) -> DescribeClusterResponse {
        if self.endpoint_type != BROKERS {
            let is_known = self.endpoint_type == CONTROLLERS;
            return DescribeClusterResponse {
                error_code: if is_known { code::MISMATCHED_ENDPOINT_TYPE } else { code::UNSUPPORTED_ENDPOINT_TYPE },
                error_message: Some(format!("this is a broker's endpoint, not one of type {}", self.endpoint_type)),
                ..Default::default()
            };
        }
        let image = call.api.broker.image();
        let mut response = DescribeClusterResponse {
            cluster_id: image.cluster_id().to_string(),
            controller_id: call.api.broker.id.0,
            brokers: metadata::brokers(&image, &call.caller.listener).into_iter().map(broker).collect(),
            ..Default::default()
        };
        if self.include_cluster_authorized_operations {
            response.cluster_authorized_operations = metadata::CLUSTER_OPERATIONS;
        }
        response
    }
}

fn broker(MetadataResponseBroker { node_id, host, port, rack }: MetadataResponseBroker) -> DescribeClusterBroker {
    DescribeClusterBroker { broker_id: node_id, host, port, rack, is_fenced: false }
}
