//! InitProducerId. Any broker serves a producer that is only idempotent.

use super::{id_and_epoch, refuse};
use crate::cluster::metadata::TRANSACTIONS_TOPIC;
use crate::protocol::wire::init_producer_id::{InitProducerIdRequest, InitProducerIdResponse};
use crate::server::api::authorize::{IdempotentWrite, Topic, TransactionalId, Write};
use crate::server::api::code::{self, Code};
use crate::server::api::{Call, Handler};

impl Handler for InitProducerIdRequest {
    fn coordinator(&self) -> Option<(&'static str, &str)> {
        Some((TRANSACTIONS_TOPIC, self.transactional_id.as_deref()?))
    }

    async fn handle(self, call: &mut Call) -> InitProducerIdResponse {
        let claimed = (self.producer_id != -1).then(|| id_and_epoch(self.producer_id, self.producer_epoch));
        let id = self.transactional_id.as_deref();
        let result = match authorize(call, id).map(|()| id) {
            Err(code) => Err(code),
            _ if claimed.is_some() != (self.producer_epoch != -1) => Err(code::INVALID_REQUEST),
            Ok(Some(id)) => {
                let begun =
                    call.api.transactions.init(id, claimed, self.transaction_timeout_ms, call.caller.connection).await;
                begun.map(|it| (it.producer, it.epoch.0)).map_err(|error| refuse(call, error, call.version >= 4))
            }
            Ok(None) => {
                let fresh = call.api.broker.new_producer_id().await;
                fresh.map(|id| (id, 0)).map_err(|_| code::COORDINATOR_LOAD_IN_PROGRESS)
            }
        };
        match result {
            Ok((id, producer_epoch)) => {
                InitProducerIdResponse { producer_id: id.0, producer_epoch, ..Default::default() }
            }
            Err(error_code) => InitProducerIdResponse { error_code, producer_epoch: -1, ..Default::default() },
        }
    }
}

/// Producers are idempotent by default, so Write permission on any one topic is enough (KIP-679).
fn authorize(call: &Call, transactional_id: Option<&str>) -> Result<(), Code> {
    match transactional_id {
        Some(id) => call.authorize(Write, TransactionalId, id),
        None if call.is_authorized_on_any(Write, Topic) => Ok(()),
        None => call.authorize_cluster(IdempotentWrite),
    }
}
