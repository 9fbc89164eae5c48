//! Fetch: reads, waits if that was less than `min_bytes`, and reads again.

mod context;
mod forward;
mod partition_read;
mod read;
mod reader;
mod session;
mod watch;

use std::ops::Range;

use self::context::FetchContext;
pub(super) use self::forward::remote_source;
use self::read::{ChangedDuringRead, FetchResult};
use self::reader::FetchClient;
pub use self::session::FetchSessionCache;
pub use self::watch::ForwardedWatch;
use self::watch::RemoteChanges;
use super::{Call, Handler};
use crate::host::Instant;
use crate::protocol::wire::fetch::{FetchRequest, FetchResponse};
use crate::protocol::wire::millis;
use crate::replica::partition::Isolation;
use crate::security::quota::{FetchQuota, QuotaType};

const BY_ID: i16 = 13;

#[derive(Clone, Copy)]
struct FetchLimits {
    /// Zero if the fetch does not wait.
    min_bytes: usize,
    max_bytes: usize,
}

pub fn isolation_of(level: i8) -> Isolation {
    if level == 1 { Isolation::Committed } else { Isolation::Uncommitted }
}

impl Handler for FetchRequest {
    async fn handle(mut self, call: &mut Call) -> FetchResponse {
        let now = call.api.broker.host.now();
        let opened = call.api.sessions.borrow_mut().open(&call.api.broker.host, &mut self, call.version >= BY_ID);
        let mut context = match opened {
            Ok(context) => context,
            Err(error_code) => return FetchResponse { error_code, ..Default::default() },
        };
        let quota = check_quota(call, now);
        let bytes_max = match quota {
            None => usize::MAX,
            Some(FetchQuota::Serve { bytes_max }) => bytes_max,
            Some(FetchQuota::Throttle(throttle)) => {
                let session_id = call.api.sessions.borrow_mut().put_back_unserved(context, &self);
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
        let reader = FetchClient::of(&mut self, call.version);
        RemoteChanges::attach(&mut context, call.caller.forwarding.as_ref());
        let fetched =
            read_or_wait(call, &reader, &mut context, FetchLimits { min_bytes, max_bytes }, now..now + wait).await;
        if quota.is_some() {
            call.caller.quota.on_fetched(&call.api.quota_usage, call.api.broker.host.now(), fetched.bytes());
        }
        let responses = fetched.into_response(call, &mut context);
        let session_id = call.api.sessions.borrow_mut().put_back(context);
        let leaders = responses.iter().flat_map(|topic| &topic.partitions).map(|it| it.current_leader.leader_id);
        let node_endpoints = call.brokers(&call.api.broker.applied_image()).hinted_endpoints(leaders);
        FetchResponse { session_id, responses, node_endpoints, ..Default::default() }
    }
}

/// `None` if no quota applies.
pub(super) fn check_quota(call: &Call, now: Instant) -> Option<FetchQuota> {
    let usage = Some(&call.api.quota_usage).filter(|usage| usage.has(QuotaType::Fetch))?;
    call.caller.quota.on_fetch(usage, call.caller.principal(), &call.client_id, now)
}

/// When `max.wait.ms` expires, every partition is read again, not only the changed ones.
async fn read_or_wait(
    call: &Call,
    reader: &FetchClient,
    context: &mut FetchContext,
    limits: FetchLimits,
    Range { start: mut now, end: deadline }: Range<Instant>,
) -> FetchResult {
    let (host, mut has_waited) = (&call.api.broker.host, false);
    loop {
        if now >= deadline {
            context.force_full_pass();
        }
        let fetched = FetchResult::read_partitions(call, reader, context, limits, now).await;
        let missing = fetched.missing(limits.min_bytes);
        if missing == 0 || has_waited || now >= deadline || context.partitions.is_empty() {
            return fetched;
        }
        if fetched.discard(context) == ChangedDuringRead::No {
            match &context.remote {
                Some(remote) => host.timeout_at(deadline, remote.wait_for_bytes(&context.delayed, missing)).await,
                None => host.timeout_at(deadline, context.delayed.wait_for_bytes(missing)).await,
            };
            // A wait for other cores may end early, so only the next pass can tell.
            has_waited = context.remote.is_none();
        }
        now = host.now();
    }
}
