//! The connection by which the errands of one broker of another node come in.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_lite::future;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::{ERRAND_BYTES, MESSAGE_BYTES, Relay};
use crate::host::{LocalFuture, Signal, Socket};
use crate::protocol::wire::errand::{Errands, Outcome, Outcomes};
use crate::protocol::wire::{self, Request, RequestHeader, Writer};
use crate::replica::replication::greeting::Origin;
use crate::replica::replication::{Break, Channel, greeting};

/// The most that a courier puts into one message.
const ERRANDS_MAX: usize = MESSAGE_BYTES / ERRAND_BYTES;
/// A message has no more outcomes, which keeps it within a frame however many partitions they have.
const OUTCOMES_MAX: usize = 64;

impl Relay {
    pub fn is_greeting(frame: &[u8]) -> bool {
        greeting::opens::<Errands>(frame)
    }

    /// Takes over a connection that has sent this greeting.
    pub async fn attend(self: Rc<Self>, socket: Box<dyn Socket>, origin: Origin, greeting: Bytes) {
        let mut channel = self.channel(socket);
        let welcomed = greeting::answer::<Errands>(&self.broker, &mut channel, &origin, &greeting).await;
        let Some((caller, version)) = welcomed.filter(|_| self.is_running()) else { return };
        // What is still on its way by the caller's last connection must not come after what it sends now.
        let end = Rc::new(Signal::default());
        if let Some(earlier) = self.callers.borrow_mut().insert(caller, end.clone()) {
            earlier.raise();
        }
        let mut counter = Counter { relay: &self, channel, version, serving: FuturesUnordered::new() };
        let ended = poll_fn(|cx| match end.poll(cx) {
            Poll::Ready(()) => Poll::Ready(Break::Closed),
            Poll::Pending => counter.advance(cx).map_or_else(Poll::Ready, |()| Poll::Pending),
        });
        let ended = future::or(origin.until_revoked(&self.broker), ended).await;
        if ended.is_worth_a_complaint() {
            self.complaints.log(&self.broker.host, format_args!("errands from broker {caller} fail: {ended}"));
        }
        self.callers.borrow_mut().retain(|_, theirs| !Rc::ptr_eq(theirs, &end));
    }
}

struct Counter<'a> {
    relay: &'a Relay,
    channel: Channel,
    version: i16,
    serving: FuturesUnordered<LocalFuture<'static, (u64, Outcome)>>,
}

impl Counter<'_> {
    /// Nothing is read while outcomes are unsent, so a caller that takes none falls silent.
    fn advance(&mut self, cx: &mut Context<'_>) -> Result<(), Break> {
        let mut must_speak = self.channel.poll_beat(cx)?;
        while self.channel.flush(cx)? {
            let ready = std::iter::from_fn(|| match self.serving.poll_next_unpin(cx) {
                Poll::Ready(served) => served,
                Poll::Pending => None,
            });
            let outcomes: Vec<_> = ready.take(OUTCOMES_MAX).collect();
            if outcomes.is_empty() && !std::mem::take(&mut must_speak) {
                return self.read(cx);
            }
            let header =
                RequestHeader { api_key: Errands::KEY, api_version: self.version, correlation_id: Errands::KEY.into() };
            let mut frame = Writer::default();
            wire::encode_response::<Errands>(&mut frame, header, &Outcomes { outcomes });
            self.channel.outbound.push_frames(frame);
        }
        Ok(())
    }

    /// One message, after which the shard's other tasks have a turn.
    fn read(&mut self, cx: &mut Context<'_>) -> Result<(), Break> {
        let Some((frame, _)) = self.channel.poll_frame(cx)? else { return Ok(()) };
        let key = RequestHeader::peek(&frame)?.api_key;
        if key != Errands::KEY {
            return Err(Break::Refused(format!("a message has the API key {key}")));
        }
        let Errands { errands } = wire::decode_request(&frame)?;
        if errands.len() > ERRANDS_MAX {
            return Err(Break::Refused(format!("a message has more than {ERRANDS_MAX} errands")));
        }
        for (number, errand) in errands {
            self.serving.push(Box::pin(self.relay.admit(errand).map(move |outcome| (number, outcome))));
        }
        cx.waker().wake_by_ref();
        Ok(())
    }
}
