//! The active controller at work. It decides orders on a draft, commits the draft, and only then replies.
//!
//! One draft at a time is under way, so each begins on the very image on which it will be replayed. A reply that has
//! committed nothing waits until the voters confirm that this node still leads.

use std::io;
use std::rc::Rc;

use bytes::Bytes;

use super::Seat;
use super::protocol::Errand;
use super::tray::Asker;
use crate::cluster::controller::{Controller, Draft, Heartbeat, Numbered, Order, Refusal, Urgency};
use crate::cluster::metadata;
use crate::cluster::raft::{Need, Position, VoterRefusal};
use crate::host::yield_now;
use crate::protocol::wire::{Wire, to_bytes};

/// The most that one commit may write, and that one order may have.
pub const ENTRY_BYTES_MAX: usize = 32 << 20;
/// How much of the room that is kept for a full disk may go to changed settings, such as a shorter retention.
const ALLOWANCE_BYTES: usize = 64 << 10;

/// Why a draft was not committed, or may not have been.
#[derive(Clone)]
enum Loss {
    /// The node has ceased to lead, or must put the errand off.
    TryAgain,
    Refused(Refusal),
}

struct Desk {
    seat: Rc<Seat>,
    /// With the term for which it was made.
    controller: Option<(u64, Controller)>,
    /// How much of [`ALLOWANCE_BYTES`] has been used since the disk last had room.
    allowance_used: usize,
    unconfirmed: Vec<(Asker, Bytes)>,
}

impl Seat {
    pub(super) async fn run_desk(self: Rc<Self>) {
        let mut desk = Desk { seat: self.clone(), controller: None, allowance_used: 0, unconfirmed: Vec::new() };
        while !self.is_stopped() {
            desk.await_work().await;
            desk.serve(self.tray.take_errands()).await;
            desk.keep_watch().await;
        }
    }

    /// Waits until `is_done`, unless the node first ceases to lead, or fails to write.
    async fn while_leading(&self, is_done: impl Fn() -> bool) -> Result<(), Loss> {
        let (term, failures) = (self.member.borrow().term(), self.failed_writes.borrow().0);
        let is_same_term = || self.member.borrow().term() == term;
        let goes_on = || is_same_term() && self.member.borrow().leads() && !self.is_stopped();
        self.changed.until(|| is_done() || !goes_on()).await;
        match &*self.failed_writes.borrow() {
            _ if is_done() && is_same_term() && !self.is_stopped() => Ok(()),
            (count, cause) if *count != failures && self.is_sole_voter() => Err(unwritable(cause)),
            _ => Err(Loss::TryAgain),
        }
    }

    async fn await_commit(&self, proposed: Position) -> Result<(), Loss> {
        self.while_leading(|| self.member.borrow().applied().index >= proposed.index).await
    }

    /// The term in which the node may decide. A sole voter elects itself when it has something to do.
    async fn reign(self: &Rc<Self>) -> Result<u64, Loss> {
        let reign = || self.member.borrow().reign();
        if reign().is_none() && self.is_sole_voter() {
            self.with_member(|member, now| member.hurry(now));
        }
        self.while_leading(|| reign().is_some()).await?;
        reign().ok_or(Loss::TryAgain)
    }
}

impl Desk {
    async fn await_work(&self) {
        let (seat, reign) = (&self.seat, self.seat.member.borrow().reign());
        let tick = match &self.controller {
            _ if reign.is_none() => None,
            Some((term, controller)) if Some(*term) == reign => Some(controller.next_deadline()),
            _ => return,
        };
        let work =
            seat.changed.until(|| !seat.tray.is_empty() || seat.member.borrow().reign() != reign || seat.is_stopped());
        match tick {
            Some(tick) => _ = seat.host.until(tick, work).await,
            None => work.await,
        }
    }

    fn controller_for(&mut self, term: u64) -> &mut Controller {
        let Seat { config, host, .. } = &*self.seat;
        self.controller.take_if(|(its_term, _)| *its_term != term);
        let fresh = || (term, Controller::new(config, &self.seat.image(), host.now(), host.random()));
        &mut self.controller.get_or_insert_with(fresh).1
    }

    /// Does what needs no order: it fences the dead, and what time brings about. What is lost is left to a later tick.
    async fn keep_watch(&mut self) {
        let (seat, gone) = (self.seat.clone(), self.seat.tray.gone.take());
        let Some(term) = seat.member.borrow().reign().filter(|_| !seat.is_stopped()) else { return };
        let (now, controller) = (seat.host.now(), self.controller_for(term));
        let is_due = now >= controller.next_deadline();
        if is_due || !gone.is_empty() {
            let mut draft = Draft::on(&seat.image());
            gone.into_iter().for_each(|(node, incarnation)| controller.on_gone(now, &mut draft, node, incarnation));
            if is_due {
                controller.on_tick(now, &mut draft);
            }
            _ = self.commit(term, draft, Urgency::Vital).await;
        }
    }

    /// Each urgency has a commit of its own, so that a full disk refuses only what it must.
    async fn serve(&mut self, errands: Vec<(Asker, Errand)>) {
        let (term, mut orders, mut others) = (self.seat.member.borrow().term(), Vec::new(), Vec::new());
        for (asker, errand) in errands {
            match errand {
                Errand::Decide(order) => orders.push((asker, order)),
                other => others.push((asker, other)),
            }
        }
        for urgency in [Urgency::Vital, Urgency::Helpful, Urgency::Ordinary, Urgency::Trial] {
            let those: Vec<_> = orders.extract_if(.., |(_, order)| order.urgency() == urgency).collect();
            if !those.is_empty() {
                self.decide(those, urgency).await;
            }
        }
        for (asker, errand) in others {
            match self.attend(errand).await {
                Ok((reply, true)) => self.seat.answer(asker, Some(reply)),
                Ok((reply, false)) => self.unconfirmed.push((asker, reply)),
                Err(Loss::Refused(refusal)) => self.seat.answer(asker, Some(Order::refusal(refusal))),
                Err(Loss::TryAgain) => self.seat.answer(asker, None),
            }
        }
        self.confirm(term).await;
    }

    async fn decide(&mut self, orders: Vec<(Asker, Order)>, urgency: Urgency) {
        let seat = self.seat.clone();
        let lost = match self.decide_together(&orders, urgency).await {
            Ok((replies, has_committed)) => {
                for ((asker, order), reply) in orders.into_iter().zip(replies) {
                    // A node learns of its standing from the log, so a deposed leader's word misleads no heartbeat.
                    if has_committed || order.kind == Heartbeat::KIND {
                        seat.answer(asker, Some(reply));
                    } else {
                        self.unconfirmed.push((asker, reply));
                    }
                }
                return;
            }
            Err(Loss::TryAgain) => return orders.into_iter().for_each(|(asker, _)| seat.answer(asker, None)),
            Err(Loss::Refused(lost)) => lost,
        };
        // A refusal may have rested on a change in the lost draft, so each order is judged again without it.
        let term = seat.member.borrow().term();
        for (asker, order) in orders {
            let mut draft = Draft::on(&seat.image());
            let reply = self.controller_for(term).decide(seat.host.now(), &mut draft, &order);
            let stands = urgency == Urgency::Trial || draft.into_records().is_empty();
            self.unconfirmed.push((asker, if stands { reply } else { Order::refusal(lost.clone()) }));
        }
    }

    /// The replies, and whether anything was committed.
    async fn decide_together(
        &mut self,
        orders: &[(Asker, Order)],
        urgency: Urgency,
    ) -> Result<(Vec<Bytes>, bool), Loss> {
        let (term, seat) = (self.seat.reign().await?, self.seat.clone());
        let (image, mut replies) = (seat.image(), Vec::new());
        let mut draft = Draft::on(&image);
        for (_, order) in orders {
            replies.push(self.controller_for(term).decide(seat.host.now(), &mut draft, order));
            if urgency == Urgency::Trial {
                draft = Draft::on(&image);
            }
            yield_now().await;
        }
        Ok((replies, self.commit(term, draft, urgency).await?))
    }

    /// False if there was nothing to commit.
    async fn commit(&mut self, term: u64, draft: Draft, urgency: Urgency) -> Result<bool, Loss> {
        let (seat, records) = (self.seat.clone(), draft.into_records());
        if records.is_empty() {
            return if seat.member.borrow().term() == term { Ok(false) } else { Err(Loss::TryAgain) };
        }
        let data = metadata::encode(records);
        if data.len() > ENTRY_BYTES_MAX {
            return Err(Loss::Refused(Refusal::Policy(format!(
                "a commit may change {ENTRY_BYTES_MAX} bytes of metadata"
            ))));
        }
        if let Err(error) = self.make_room(data.len(), urgency).await {
            let yields = urgency == Urgency::Vital && seat.with_member(|member, _| member.hand_over(|_| true));
            return Err(if yields { Loss::TryAgain } else { unwritable(&error) });
        }
        let proposed = seat.with_member(|member, now| (member.term() == term).then(|| member.propose(now, data))?);
        seat.await_commit(proposed.ok_or(Loss::TryAgain)?).await.map(|()| true)
    }

    async fn make_room(&mut self, bytes: usize, urgency: Urgency) -> io::Result<()> {
        let folder = &self.seat.folder;
        if urgency == Urgency::Vital {
            return folder.make_room(bytes, Need::Vital).await;
        }
        let used = self.allowance_used + bytes;
        self.allowance_used = match folder.make_room(bytes, Need::Ordinary).await {
            Err(error) if urgency == Urgency::Helpful && is_lack_of_room(&error) && used <= ALLOWANCE_BYTES => {
                folder.make_room(bytes, Need::Vital).await.map(|()| used)?
            }
            outcome => outcome.map(|()| 0)?,
        };
        Ok(())
    }

    /// An errand that concerns the quorum itself. The reply, and whether anything was committed.
    async fn attend(&mut self, errand: Errand) -> Result<(Bytes, bool), Loss> {
        let seat = &self.seat;
        seat.reign().await?;
        let change = match errand {
            Errand::AddVoter(key) => seat.with_member(|member, now| member.add_voter(now, |peer| key.fits(peer))),
            Errand::RemoveVoter(key) => seat.with_member(|member, now| member.remove_voter(now, |peer| key.fits(peer))),
            Errand::DescribeQuorum => return Ok((reply(seat.quorum_state()), false)),
            Errand::CatchUp | Errand::Decide(_) => return Ok((reply(()), false)),
        };
        match change {
            Ok(proposed) => seat.await_commit(proposed).await.map(|()| (reply(Ok::<(), VoterRefusal>(())), true)),
            Err(VoterRefusal::NotYet) => Err(Loss::TryAgain),
            Err(refusal) => Ok((reply(Err::<(), _>(refusal)), false)),
        }
    }

    /// `term` is that in which the replies were decided.
    async fn confirm(&mut self, term: u64) {
        let seat = &self.seat;
        if self.unconfirmed.is_empty() {
            return;
        }
        let is_confirmed = seat.is_sole_voter()
            || match seat.with_member(|member, _| (member.term() == term).then(|| member.confirm())?) {
                Some(ticket) => seat.while_leading(|| seat.member.borrow().confirmed() >= ticket).await.is_ok(),
                None => false,
            };
        self.unconfirmed.drain(..).for_each(|(asker, reply)| seat.answer(asker, is_confirmed.then_some(reply)));
    }
}

fn reply(value: impl Wire) -> Bytes {
    to_bytes(&Ok::<_, Refusal>(value), 0).into()
}

fn unwritable(cause: &impl std::fmt::Display) -> Loss {
    Loss::Refused(Refusal::Storage(format!("cannot write the metadata log: {cause}")))
}

fn is_lack_of_room(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
