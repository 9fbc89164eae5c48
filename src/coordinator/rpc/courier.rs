//! The connection that carries a shard's errands to one broker of another node. It is dialled when there is one.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_lite::future;

use super::tickets::{Ticket, Tickets};
use super::{MESSAGE_BYTES, Relay, bulk_of};
use crate::host::Signal;
use crate::model::BrokerId;
use crate::protocol::wire::errand::{Errand, Errands, Outcome};
use crate::protocol::wire::{self, Writer};
use crate::replica::replication::{BEAT, Break, Channel, greeting};

/// Beyond it an errand fails at once.
const UNSENT_MAX: usize = 8192;
const REDIAL_PAUSE: Duration = Duration::from_millis(20);
/// A connection is closed after this many beats without an errand.
const IDLE_BEATS_MAX: u32 = 300;

#[derive(Default)]
pub struct Courier {
    tickets: Rc<Tickets>,
    unsent: RefCell<VecDeque<(u64, Errand)>>,
    has_errands: Signal,
    dismissed: Signal,
}

impl Courier {
    pub fn start(relay: &Rc<Relay>, to: BrokerId) -> Rc<Self> {
        let courier = Rc::new(Self::default());
        let (relay, task) = (relay.clone(), courier.clone());
        relay.broker.host.clone().spawn(async move {
            future::or(task.dismissed.wait(), task.run(&relay, to)).await;
            relay.couriers.borrow_mut().swap_remove(&to);
        });
        courier
    }

    pub fn take(&self, errand: Errand) -> Ticket {
        let (ticket, mut unsent) = (self.tickets.issue(), self.unsent.borrow_mut());
        if unsent.len() < UNSENT_MAX {
            unsent.push_back((ticket.number, errand));
            self.has_errands.raise();
        } else {
            self.tickets.settle(ticket.number, Outcome::Unserved);
        }
        ticket
    }

    pub fn dismiss(&self) {
        self.tickets.void_all();
        self.dismissed.raise();
    }

    /// Ends when it has neither a connection nor an errand.
    async fn run(&self, relay: &Relay, to: BrokerId) {
        while !self.unsent.borrow().is_empty() {
            let ended = match greeting::dial::<Errands>(&relay.broker, to, |socket| relay.channel(socket)).await {
                Ok((channel, welcome)) => {
                    let mut session = Session { courier: self, channel, version: welcome.version, idle_beats: 0 };
                    poll_fn(|cx| session.advance(cx).map_or_else(Poll::Ready, |()| Poll::Pending)).await
                }
                Err(cause) => cause,
            };
            if ended.is_worth_a_complaint() {
                relay.complaints.log(&relay.broker.host, format_args!("errands to broker {to} fail: {ended}"));
            }
            self.unsent.take();
            self.tickets.void_all();
            // A refusal does not pass by itself, and each try costs both ends a handshake.
            let is_refused = matches!(&ended, Break::Handshake(error) if !error.is_departure());
            relay.broker.host.sleep(if is_refused { BEAT } else { REDIAL_PAUSE }).await;
        }
    }

    /// The errands that are still wanted, as far as one message goes.
    fn next_message(&self) -> Errands {
        let (mut message, mut bytes, mut unsent) = (Errands::default(), 0, self.unsent.borrow_mut());
        while bytes < MESSAGE_BYTES
            && let Some((number, errand)) = unsent.pop_front()
        {
            if self.tickets.is_awaited(number) {
                bytes += bulk_of(&errand).1;
                message.errands.push((number, errand));
            }
        }
        message
    }
}

struct Session<'a> {
    courier: &'a Courier,
    channel: Channel,
    version: i16,
    idle_beats: u32,
}

impl Session<'_> {
    fn advance(&mut self, cx: &mut Context<'_>) -> Result<(), Break> {
        while let Some((frame, _)) = self.channel.poll_frame(cx)? {
            let (_, message) = wire::decode_response::<Errands>(&frame, self.version)?;
            message.outcomes.into_iter().for_each(|(number, outcome)| self.courier.tickets.settle(number, outcome));
        }
        while self.courier.has_errands.poll(cx).is_ready() {}
        let mut must_speak = self.channel.poll_beat(cx)?;
        self.idle_beats += u32::from(must_speak);
        while self.channel.flush(cx)? {
            let (message, mut frame) = (self.courier.next_message(), Writer::default());
            if !message.errands.is_empty() {
                self.idle_beats = 0;
            } else if !must_speak {
                break;
            }
            must_speak = false;
            wire::encode_request(&mut frame, self.version, 0, "", &message);
            self.channel.outbound.push_frames(frame);
        }
        if self.idle_beats > IDLE_BEATS_MAX { Err(Break::Closed) } else { Ok(()) }
    }
}
