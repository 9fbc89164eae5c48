//! Fetch: read, wait if that was too little, and read again.

mod harvest;
mod reader;
mod session;
mod wanted;

use std::ops::Range;

use self::harvest::{Harvest, Lapse};
use self::reader::Reader;
pub use self::session::Sessions;
use self::wanted::Wanted;
use super::{Call, Handler, routing};
use crate::host::Instant;
use crate::protocol::wire::fetch::{FetchRequest, FetchResponse};
use crate::protocol::wire::millis;
use crate::replica::partition::Isolation;
use crate::security::quota::FetchTurn;

const BY_ID: i16 = 13;

pub fn isolation_of(level: i8) -> Isolation {
    if level == 1 { Isolation::Committed } else { Isolation::Uncommitted }
}

impl Handler for FetchRequest {
    async fn handle(mut self, call: &mut Call) -> FetchResponse {
        let now = call.api.broker.host.now();
        let opened = call.api.sessions.borrow_mut().open(&call.api.broker.host, &mut self, call.version >= BY_ID);
        let mut wanted = match opened {
            Ok(wanted) => wanted,
            Err(error_code) => return FetchResponse { error_code, ..Default::default() },
        };
        let turn = turn_by_quota(call, now);
        let bytes_max = match turn {
            None => usize::MAX,
            Some(FetchTurn::Serve { bytes_max }) => bytes_max,
            Some(FetchTurn::Throttle(throttle)) => {
                let session_id = call.api.sessions.borrow_mut().put_back_unserved(wanted, &self);
                return FetchResponse {
                    throttle_time_ms: throttle.as_millis() as i32,
                    session_id,
                    ..Default::default()
                };
            }
        };
        let wait = millis(self.max_wait_ms);
        let max_bytes =
            usize::try_from(self.max_bytes).unwrap_or(0).min(call.api.broker.config.fetch_max_bytes).min(bytes_max);
        let min_bytes =
            if wait.is_zero() { 0 } else { usize::try_from(self.min_bytes).unwrap_or(0).min(max_bytes.max(1)) };
        let reader = Reader::of(&mut self, call.version);
        let harvest = gather(call, &reader, &mut wanted, (min_bytes, max_bytes), now..now + wait).await;
        if turn.is_some() {
            call.caller.tally.on_fetched(&call.api.meter, call.api.broker.host.now(), harvest.bytes());
        }
        let responses = harvest.deliver(call, &mut wanted);
        let session_id = call.api.sessions.borrow_mut().put_back(wanted);
        let leaders = responses.iter().flat_map(|topic| &topic.partitions).map(|it| it.current_leader.leader_id);
        let node_endpoints = routing::addresses(&call.api.broker, &call.caller.listener, leaders);
        FetchResponse { session_id, responses, node_endpoints, ..Default::default() }
    }
}

/// `None` if no quota applies.
fn turn_by_quota(call: &Call, now: Instant) -> Option<FetchTurn> {
    let meter = Some(&call.api.meter).filter(|meter| meter.has_quotas())?;
    call.caller.tally.on_fetch(meter, call.caller.principal(), &call.client_id, now)
}

/// The look at the deadline is at every partition.
async fn gather(
    call: &Call,
    reader: &Reader,
    wanted: &mut Wanted,
    (min_bytes, max_bytes): (usize, usize),
    Range { start: mut now, end: deadline }: Range<Instant>,
) -> Harvest {
    let (host, mut has_waited) = (&call.api.broker.host, false);
    loop {
        if now >= deadline {
            wanted.review_soon();
        }
        let harvest = Harvest::reap(call, reader, wanted, max_bytes, now).await;
        let missing = harvest.missing(min_bytes);
        if missing == 0 || has_waited || now >= deadline || wanted.places.is_empty() {
            return harvest;
        }
        if harvest.give_back(wanted) == Lapse::Quiet {
            host.until(deadline, wanted.watch.for_bytes(missing)).await;
            has_waited = true;
        }
        now = host.now();
    }
}
