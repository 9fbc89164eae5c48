//! UnregisterBroker. The broker id of any shard identifies its node.

use super::admin::{AdminCall, AdminHandler};
use super::authorize::Alter;
use super::code;
use crate::cluster::controller::ControllerError;
use crate::protocol::wire::unregister_broker::{UnregisterBrokerRequest, UnregisterBrokerResponse};

impl AdminHandler for UnregisterBrokerRequest {
    async fn administer(self, call: &AdminCall<'_>) -> UnregisterBrokerResponse {
        if let Err(error_code) = call.authorize_cluster(Alter) {
            return UnregisterBrokerResponse { error_code, ..Default::default() };
        }
        let result = match call.node_of_broker(self.broker_id) {
            Some(node) => call.controller.unregister(node).await,
            None => Err(ControllerError::UnknownNode),
        };
        let (error_code, error_message) = code::with_message(result);
        UnregisterBrokerResponse { error_code, error_message, ..Default::default() }
    }
}
