//! EndTxn.

use super::{id_and_epoch, refuse};
use crate::cluster::metadata::TRANSACTIONS_TOPIC;
use crate::coordinator::transaction::TxnResult;
use crate::protocol::wire::transaction::end_txn::{EndTxnRequest, EndTxnResponse};
use crate::server::api::authorize::{TransactionalId, Write};
use crate::server::api::{Call, Handler};

impl Handler for EndTxnRequest {
    fn coordinator(&self) -> Option<(&'static str, &str)> {
        Some((TRANSACTIONS_TOPIC, &self.transactional_id))
    }

    async fn handle(self, call: &mut Call) -> EndTxnResponse {
        if let Err(error_code) = call.authorize(Write, TransactionalId, &self.transactional_id) {
            return EndTxnResponse { error_code, ..Default::default() };
        }
        let claimed = id_and_epoch(self.producer_id, self.producer_epoch);
        let txn_result = TxnResult { is_commit: self.committed, is_v2: call.version >= 5 };
        match call.api.transactions.end(&self.transactional_id, claimed, txn_result, call.caller.connection).await {
            Ok(next) => {
                EndTxnResponse { producer_id: next.producer.0, producer_epoch: next.epoch.0, ..Default::default() }
            }
            Err(error) => EndTxnResponse { error_code: refuse(call, error, call.version >= 2), ..Default::default() },
        }
    }
}
