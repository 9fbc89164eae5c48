//! UnregisterBroker. The broker id of any shard identifies its node.

use super::authorize::Alter;
use super::{Call, Handler, code};
use crate::cluster::controller::ControllerError;
use crate::model::BrokerId;
use crate::protocol::wire::unregister_broker::{UnregisterBrokerRequest, UnregisterBrokerResponse};

impl Handler for UnregisterBrokerRequest {
    async fn handle(self, call: &mut Call) -> UnregisterBrokerResponse {
        if let Err(error_code) = call.authorize_cluster(Alter) {
            return UnregisterBrokerResponse { error_code, ..Default::default() };
        }
        let broker = &call.api.broker;
        let result = match broker.image().node_with(BrokerId(self.broker_id)) {
            Some(node) => broker.controller.unregister(node.id).await,
            None => Err(ControllerError::UnknownNode),
        };
        let (error_code, error_message) = code::with_message(result);
        UnregisterBrokerResponse { error_code, error_message, ..Default::default() }
    }
}
