//! DescribeCluster.

use super::authorize::Cluster;
use super::broker_listing::OnlineBrokers;
use super::{Call, Handler, code};
use crate::cluster::metadata::{Image, Node};
use crate::model::BrokerId;
use crate::protocol::wire::describe_cluster::{DescribeClusterBroker, DescribeClusterRequest, DescribeClusterResponse};
use crate::security::CLUSTER_NAME;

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
        let (image, listener) = (call.api.broker.image(), &call.caller.listener);
        let nodes = image.nodes().filter(|node| self.include_fenced_brokers || !node.is_fenced());
        let brokers = nodes.flat_map(|node| node.brokers().filter_map(|id| describe(&image, listener, node, id)));
        let mut response = DescribeClusterResponse {
            cluster_id: image.advertised_cluster_id(),
            controller_id: OnlineBrokers::new(&image, listener).controller_id(&image, call.api.broker.id),
            brokers: brokers.collect(),
            ..Default::default()
        };
        if self.include_cluster_authorized_operations {
            response.cluster_authorized_operations = call.authorized_operations(Cluster, CLUSTER_NAME);
        }
        response
    }
}

fn describe(image: &Image, listener: &str, node: &Node, id: BrokerId) -> Option<DescribeClusterBroker> {
    let (host, port) = image.address(id, listener)?;
    let (rack, is_fenced) = (node.rack.clone(), node.is_fenced());
    Some(DescribeClusterBroker { broker_id: id.0, host: host.into(), port: port.into(), rack, is_fenced })
}
