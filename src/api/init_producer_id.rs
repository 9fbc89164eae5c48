//! InitProducerId, for producers that are idempotent and not transactional.

use super::{Call, Handler, code};
use crate::wire::init_producer_id::{InitProducerIdRequest, InitProducerIdResponse};

impl Handler for InitProducerIdRequest {
    async fn handle(self, call: &mut Call) -> InitProducerIdResponse {
        let outcome = match self.transactional_id.as_deref() {
            _ if (self.producer_id == -1) != (self.producer_epoch == -1) => Err(code::INVALID_REQUEST),
            Some("") => Err(code::INVALID_REQUEST),
            Some(_) => Err(code::COORDINATOR_NOT_AVAILABLE),
            None => call.api.broker.new_producer_id().await.map_err(|_| code::COORDINATOR_LOAD_IN_PROGRESS),
        };
        match outcome {
            Ok(id) => InitProducerIdResponse { producer_id: id.0, producer_epoch: 0, ..Default::default() },
            Err(error_code) => InitProducerIdResponse { error_code, producer_epoch: -1, ..Default::default() },
        }
    }
}
