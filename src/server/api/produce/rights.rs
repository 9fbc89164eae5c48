//! Which topics of a Produce request its sender may write to.

use super::topic_of;
use crate::protocol::record::BatchHeader;
use crate::protocol::wire::produce::ProduceRequest;
use crate::server::api::code::{self, Code};
use crate::server::api::guard::{TransactionalId, Write};
use crate::server::api::{Api, Caller};

/// One outcome for each topic up to the last that is refused, so usually none.
pub struct Rights(Vec<Result<(), Code>>);

impl Rights {
    pub fn of(api: &Api, caller: &Caller, request: &ProduceRequest, version: i16) -> Self {
        let mut outcomes = Vec::new();
        if api.guard.is_open() && (request.transactional_id.is_some() || !is_transactional(request)) {
            return Self(outcomes);
        }
        caller.denials.borrow_mut().begin_request();
        let transaction = on_transaction(api, caller, request);
        for (place, topic) in request.topic_data.iter().enumerate() {
            let topic = topic_of(version, &topic.name, topic.topic_id);
            if let Err(code) = transaction.and_then(|()| api.need_on_topic(caller, Write, topic)) {
                outcomes.resize(place, Ok(()));
                outcomes.push(Err(code));
            }
        }
        Self(outcomes)
    }

    /// For the topic at that place in the request.
    pub fn on(&self, place: usize) -> Result<(), Code> {
        self.0.get(place).copied().unwrap_or(Ok(()))
    }
}

fn is_transactional(request: &ProduceRequest) -> bool {
    let batches = request.topic_data.iter().flat_map(|topic| &topic.partition_data);
    batches.filter_map(|data| BatchHeader::view(data.records.as_deref()?)).any(BatchHeader::is_transactional)
}

/// A transactional batch without a transactional id is forbidden also where there is no authorizer.
fn on_transaction(api: &Api, caller: &Caller, request: &ProduceRequest) -> Result<(), Code> {
    if !is_transactional(request) {
        return Ok(());
    }
    let id = request.transactional_id.as_ref().ok_or(code::TRANSACTIONAL_ID_AUTHORIZATION_FAILED)?;
    api.need(caller, Write, TransactionalId, id)
}
