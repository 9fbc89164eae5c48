//! UnregisterBroker. The id of any shard stands for its node.

use super::guard::Alter;
use super::{Call, Handler, code};
use crate::cluster::controller::Refusal;
use crate::model::BrokerId;
use crate::protocol::wire::unregister_broker::{UnregisterBrokerRequest, UnregisterBrokerResponse};

impl Handler for UnregisterBrokerRequest {
    async fn handle(self, call: &mut Call) -> UnregisterBrokerResponse {
        if let Err(error_code) = call.need_cluster(Alter) {
            return UnregisterBrokerResponse { error_code, ..Default::default() };
        }
        let broker = &call.api.broker;
        let outcome = match broker.image().node_with(BrokerId(self.broker_id)) {
            Some(node) => broker.controller.unregister(node.id).await,
            None => Err(Refusal::UnknownNode),
        };
        let (error_code, error_message) = code::with_message(outcome);
        UnregisterBrokerResponse { error_code, error_message, ..Default::default() }
    }
}
