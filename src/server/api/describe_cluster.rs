//! DescribeCluster.

use super::authorize::Cluster;
use super::broker_listing::BrokerView;
use super::{Call, Handler, code};
use crate::cluster::metadata::Node;
use crate::model::BrokerId;
use crate::protocol::wire::describe_cluster::{DescribeClusterBroker, DescribeClusterRequest, DescribeClusterResponse};
use crate::protocol::wire::leader::NodeEndpoint;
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
        let image = call.api.broker.image();
        let view = call.brokers(&image);
        let nodes = image.nodes().filter(|node| self.include_fenced_brokers || !node.is_fenced());
        let brokers = nodes.flat_map(|node| view.brokers_of(node).filter_map(|id| describe(view, node, id)));
        let mut response = DescribeClusterResponse {
            cluster_id: image.advertised_cluster_id(),
            controller_id: view.controller_id(call.api.broker.id),
            brokers: brokers.collect(),
            ..Default::default()
        };
        if self.include_cluster_authorized_operations {
            response.cluster_authorized_operations = call.authorized_operations(Cluster, CLUSTER_NAME);
        }
        response
    }
}

fn describe(view: BrokerView<'_>, node: &Node, id: BrokerId) -> Option<DescribeClusterBroker> {
    let NodeEndpoint { node_id: broker_id, host, port, rack } = view.endpoint(id)?;
    let node_id = if broker_id % BrokerId::STEP == node.id.0 { -1 } else { node.id.0 };
    let cores = if view.brokers_of(node).nth(1).is_none() { node.cores } else { 1 };
    Some(DescribeClusterBroker { broker_id, host, port, rack, is_fenced: node.is_fenced(), node_id, cores })
}
