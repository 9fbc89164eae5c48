//! DescribeTransactions and ListTransactions.

use super::code_of;
use crate::cluster::metadata::TRANSACTIONS_TOPIC;
use crate::coordinator::transaction::{STATE_NAMES, Transaction};
use crate::model::Set;
use crate::model::pattern::whole_names;
use crate::protocol::wire::transaction::describe_transactions::{
    DescribeTransactionsRequest, DescribeTransactionsResponse, TopicData, TransactionState,
};
use crate::protocol::wire::transaction::list_transactions::{self, ListTransactionsRequest, ListTransactionsResponse};
use crate::server::api::authorize::{Describe, Topic, TransactionalId};
use crate::server::api::{Call, Handler, code};

impl Handler for DescribeTransactionsRequest {
    async fn handle(self, call: &mut Call) -> DescribeTransactionsResponse {
        // A duplicate id is answered only once, or a small request could use unbounded memory.
        let ids = Vec::from_iter(self.transactional_ids.into_iter().collect::<Set<_>>());
        let transaction_states =
            call.map_by_core(ids, |id| call.core_of_coordinator(TRANSACTIONS_TOPIC, id), find).await;
        DescribeTransactionsResponse { transaction_states, ..Default::default() }
    }
}

async fn find(call: &Call, transactional_id: String) -> TransactionState {
    let found = match call.authorize(Describe, TransactionalId, &transactional_id) {
        Ok(()) => call.api.transactions.describe(&transactional_id).await.map_err(code_of),
        Err(code) => Err(code),
    };
    let described = match found.and_then(|found| found.ok_or(code::TRANSACTIONAL_ID_NOT_FOUND)) {
        Ok(transaction) => describe(call, &transaction),
        Err(error_code) => TransactionState { error_code, ..Default::default() },
    };
    TransactionState { transactional_id, ..described }
}

fn describe(call: &Call, transaction: &Transaction) -> TransactionState {
    let image = call.api.broker.image();
    let visible =
        transaction.topics(&image).filter(|it| !it.topic.is_empty() && call.is_authorized(Describe, Topic, &it.topic));
    TransactionState {
        transaction_state: transaction.state_name().into(),
        transaction_timeout_ms: transaction.timeout.as_millis() as i32,
        transaction_start_time_ms: transaction.started.0,
        producer_id: transaction.marker_producer().producer.0,
        producer_epoch: transaction.marker_producer().epoch.0,
        topics: visible.map(|topic| TopicData { topic: topic.topic, partitions: topic.partition_ids }).collect(),
        ..Default::default()
    }
}

impl Handler for ListTransactionsRequest {
    async fn handle(self, call: &mut Call) -> ListTransactionsResponse {
        let refuse = |error_code| ListTransactionsResponse { error_code, ..Default::default() };
        let pattern = self.transactional_id_pattern.as_deref().filter(|pattern| !pattern.is_empty());
        let Ok(pattern) = pattern.map(whole_names).transpose() else {
            return refuse(code::INVALID_REGULAR_EXPRESSION);
        };
        let states: Set<_> = self.state_filters.into_iter().collect();
        let producers: Set<_> = self.producer_id_filters.into_iter().collect();
        let now = call.api.broker.host.wall_time();
        let unknown_state_filters = states.iter().filter(|it| !STATE_NAMES.contains(&it.as_str())).cloned().collect();
        let duration_filter = self.duration_filter;
        let pick = move |call: &Call, id: &str, transaction: &Transaction| {
            let (producer_id, state) = (transaction.marker_producer().producer.0, transaction.state_name());
            let is_wanted = (states.is_empty() || states.contains(state))
                && (producers.is_empty() || producers.contains(&producer_id))
                && (duration_filter < 0 || now.0.saturating_sub(transaction.started.0) > duration_filter)
                && pattern.as_ref().is_none_or(|pattern| pattern.is_match(id.as_bytes()))
                && call.is_authorized(Describe, TransactionalId, id);
            is_wanted.then(|| list_transactions::TransactionState {
                transactional_id: id.into(),
                producer_id,
                transaction_state: state.into(),
            })
        };
        let list =
            async move |call: &Call| call.api.transactions.list(|id, transaction| pick(call, id, transaction)).await;
        match call.on_each_core(list).await.into_iter().collect::<Result<Vec<_>, _>>() {
            Ok(found) => {
                let transaction_states = found.into_iter().flatten().collect();
                ListTransactionsResponse { unknown_state_filters, transaction_states, ..Default::default() }
            }
            Err(error) => refuse(code_of(error)),
        }
    }
}
