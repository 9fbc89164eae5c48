//! InitProducerId. Any broker serves a producer that is only idempotent.

use super::{refuse, session};
use crate::protocol::wire::init_producer_id::{InitProducerIdRequest, InitProducerIdResponse};
use crate::server::api::code::{self, Code};
use crate::server::api::guard::{IdempotentWrite, Topic, TransactionalId, Write};
use crate::server::api::{Call, Handler};

impl Handler for InitProducerIdRequest {
    async fn handle(self, call: &mut Call) -> InitProducerIdResponse {
        let claimed = (self.producer_id != -1).then(|| session(self.producer_id, self.producer_epoch));
        let id = self.transactional_id.as_deref();
        let outcome = match need(call, id).map(|()| id) {
            Err(code) => Err(code),
            _ if claimed.is_some() != (self.producer_epoch != -1) => Err(code::INVALID_REQUEST),
            Ok(Some(id)) => {
                let begun =
                    call.api.transactions.init(id, claimed, self.transaction_timeout_ms, call.caller.connection).await;
                begun.map(|it| (it.producer, it.epoch.0)).map_err(|refusal| refuse(call, refusal, call.version >= 4))
            }
            Ok(None) => {
                let fresh = call.api.broker.new_producer_id().await;
                fresh.map(|id| (id, 0)).map_err(|_| code::COORDINATOR_LOAD_IN_PROGRESS)
            }
        };
        match outcome {
            Ok((id, producer_epoch)) => {
                InitProducerIdResponse { producer_id: id.0, producer_epoch, ..Default::default() }
            }
            Err(error_code) => InitProducerIdResponse { error_code, producer_epoch: -1, ..Default::default() },
        }
    }
}

/// Producers are idempotent by default, so the right to write to any one topic is enough for that (KIP-679).
fn need(call: &Call, transactional_id: Option<&str>) -> Result<(), Code> {
    match transactional_id {
        Some(id) => call.need(Write, TransactionalId, id),
        None if call.probe_any(Write, Topic) => Ok(()),
        None => call.need_cluster(IdempotentWrite),
    }
}
