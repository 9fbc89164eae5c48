//! Authorizes the topics of a Produce request.

use super::topic_of;
use crate::protocol::record::BatchHeader;
use crate::protocol::wire::produce::ProduceRequest;
use crate::server::api::authorize::{TransactionalId, Write};
use crate::server::api::code::{self, Code};
use crate::server::api::{Api, Caller};

/// One result for each topic up to the last denied one, so it is usually empty.
#[derive(Default)]
pub struct TopicAuthz(Vec<Result<(), Code>>);

impl TopicAuthz {
    pub fn of(api: &Api, caller: &Caller, request: &ProduceRequest, version: i16) -> Self {
        let mut results = Vec::new();
        if api.authz.is_disabled() && (request.transactional_id.is_some() || !is_transactional(request)) {
            return Self(results);
        }
        caller.denials.borrow_mut().begin_request();
        let transaction = on_transaction(api, caller, request);
        for (position, topic) in request.topic_data.iter().enumerate() {
            let topic = topic_of(version, &topic.name, topic.topic_id);
            if let Err(code) = transaction.and_then(|()| api.authorize_topic(caller, Write, topic)) {
                results.resize(position, Ok(()));
                results.push(Err(code));
            }
        }
        Self(results)
    }

    /// The result for the topic at `position` in the request.
    pub fn on(&self, position: usize) -> Result<(), Code> {
        self.0.get(position).copied().unwrap_or(Ok(()))
    }
}

fn is_transactional(request: &ProduceRequest) -> bool {
    let batches = request.topic_data.iter().flat_map(|topic| &topic.partition_data);
    batches.filter_map(|data| BatchHeader::view(data.records.as_deref()?)).any(BatchHeader::is_transactional)
}

/// A transactional batch without a transactional id is forbidden even if there is no authorizer.
fn on_transaction(api: &Api, caller: &Caller, request: &ProduceRequest) -> Result<(), Code> {
    if !is_transactional(request) {
        return Ok(());
    }
    let id = request.transactional_id.as_ref().ok_or(code::TRANSACTIONAL_ID_AUTHORIZATION_FAILED)?;
    api.authorize(caller, Write, TransactionalId, id)
}
