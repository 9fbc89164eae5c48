//! EndTxn.

use super::{refuse, session};
use crate::coordinator::transaction::Ending;
use crate::protocol::wire::transaction::end_txn::{EndTxnRequest, EndTxnResponse};
use crate::server::api::guard::{TransactionalId, Write};
use crate::server::api::{Call, Handler};

impl Handler for EndTxnRequest {
    async fn handle(self, call: &mut Call) -> EndTxnResponse {
        if let Err(error_code) = call.need(Write, TransactionalId, &self.transactional_id) {
            return EndTxnResponse { error_code, ..Default::default() };
        }
        let claimed = session(self.producer_id, self.producer_epoch);
        let ending = Ending { is_commit: self.committed, is_v2: call.version >= 5 };
        match call.api.transactions.end(&self.transactional_id, claimed, ending, call.caller.connection).await {
            Ok(next) => {
                EndTxnResponse { producer_id: next.producer.0, producer_epoch: next.epoch.0, ..Default::default() }
            }
            Err(refusal) => {
                EndTxnResponse { error_code: refuse(call, refusal, call.version >= 2), ..Default::default() }
            }
        }
    }
}
