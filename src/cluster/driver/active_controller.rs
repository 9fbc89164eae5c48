//! Runs the active controller: decides commands on a delta, commits the delta, and only then replies.
//!
//! Only one delta is in flight at a time, so each starts from exactly the image on which it will be replayed. A reply
//! that committed nothing waits until the voters confirm that this node is still the leader.

use std::io;
use std::rc::Rc;

use bytes::Bytes;

use super::RaftDriver;
use super::protocol::ControllerRequest;
use super::request_queue::ReplyTo;
use crate::cluster::controller::{
    BrokerHeartbeat, Controller, ControllerError, DiskFullPolicy, EncodedCommand, MetadataDelta, TaggedCommand,
};
use crate::cluster::metadata;
use crate::cluster::raft::{LogPosition, SpaceClass, VoterChangeError};
use crate::host::yield_now;
use crate::protocol::wire::{Wire, to_bytes};

/// The size limit of one commit, and of one command.
pub const ENTRY_BYTES_MAX: usize = 32 << 20;
/// How much of the full-disk reserve may be used for changed settings, such as a shorter retention.
const ALLOWANCE_BYTES: usize = 64 << 10;

/// Why a delta was not committed, or may not have been.
#[derive(Clone)]
enum CommitError {
    /// The node is no longer the leader, or cannot handle the request yet.
    Retry,
    Rejected(ControllerError),
}

struct ActiveController {
    driver: Rc<RaftDriver>,
    /// The controller, and the term for which it was created.
    controller: Option<(u64, Controller)>,
    /// How much of [`ALLOWANCE_BYTES`] has been used since the disk last had free space.
    allowance_used: usize,
    unconfirmed: Vec<(ReplyTo, Bytes)>,
}

impl RaftDriver {
    pub(super) async fn run_controller(self: Rc<Self>) {
        let mut active =
            ActiveController { driver: self.clone(), controller: None, allowance_used: 0, unconfirmed: Vec::new() };
        while !self.is_stopped() {
            active.await_work().await;
            active.serve(self.queue.take_batch()).await;
            active.run_periodic_work().await;
        }
    }

    /// Waits until `is_done`. Fails if the node first loses leadership or fails to write.
    async fn while_leading(&self, is_done: impl Fn() -> bool) -> Result<(), CommitError> {
        let (term, failures) = (self.member.borrow().term(), self.failed_writes.borrow().0);
        let is_same_term = || self.member.borrow().term() == term;
        let still_leads = || is_same_term() && self.member.borrow().leads() && !self.is_stopped();
        self.changed.until(|| is_done() || !still_leads()).await;
        match &*self.failed_writes.borrow() {
            _ if is_done() && is_same_term() && !self.is_stopped() => Ok(()),
            (count, cause) if *count != failures && self.is_sole_voter() => Err(unwritable(cause)),
            _ => Err(CommitError::Retry),
        }
    }

    async fn await_commit(&self, proposed: LogPosition) -> Result<(), CommitError> {
        self.while_leading(|| self.member.borrow().applied().index >= proposed.index).await
    }

    /// Waits for a term in which this node may decide commands. A sole voter elects itself on demand.
    async fn active_term(self: &Rc<Self>) -> Result<u64, CommitError> {
        let active_term = || self.member.borrow().active_term();
        if active_term().is_none() && self.is_sole_voter() {
            self.with_member(|member, now| member.start_fast_election(now));
        }
        self.while_leading(|| active_term().is_some()).await?;
        active_term().ok_or(CommitError::Retry)
    }
}

impl ActiveController {
    async fn await_work(&self) {
        let (driver, active_term) = (&self.driver, self.driver.member.borrow().active_term());
        let tick = match &self.controller {
            _ if active_term.is_none() => None,
            Some((term, controller)) if Some(*term) == active_term => Some(controller.next_deadline()),
            _ => return,
        };
        let work = driver.changed.until(|| {
            !driver.queue.is_empty() || driver.member.borrow().active_term() != active_term || driver.is_stopped()
        });
        match tick {
            Some(tick) => _ = driver.host.timeout_at(tick, work).await,
            None => work.await,
        }
    }

    fn controller_for(&mut self, term: u64) -> &mut Controller {
        let RaftDriver { config, host, .. } = &*self.driver;
        self.controller.take_if(|(its_term, _)| *its_term != term);
        let fresh = || (term, Controller::new(config, &self.driver.image(), host.now(), host.random()));
        &mut self.controller.get_or_insert_with(fresh).1
    }

    /// Fences dead nodes and runs the controller's tick. If the commit fails, a later tick redoes the work.
    async fn run_periodic_work(&mut self) {
        let (driver, dead_nodes) = (self.driver.clone(), self.driver.queue.dead_nodes.take());
        let Some(term) = driver.member.borrow().active_term().filter(|_| !driver.is_stopped()) else { return };
        let (now, controller) = (driver.host.now(), self.controller_for(term));
        let is_due = now >= controller.next_deadline();
        if is_due || !dead_nodes.is_empty() {
            let mut delta = MetadataDelta::on(&driver.image());
            dead_nodes
                .into_iter()
                .for_each(|(node, broker_epoch)| controller.on_process_exit(now, &mut delta, node, broker_epoch));
            if is_due {
                controller.on_tick(now, &mut delta);
            }
            _ = self.commit(term, delta, DiskFullPolicy::Allow).await;
        }
    }

    /// Commits the commands of each [`DiskFullPolicy`] separately, so that a full disk rejects only what it must.
    async fn serve(&mut self, requests: Vec<(ReplyTo, ControllerRequest)>) {
        let (term, mut commands, mut others) = (self.driver.member.borrow().term(), Vec::new(), Vec::new());
        for (reply_to, request) in requests {
            match request {
                ControllerRequest::Decide(command) => commands.push((reply_to, command)),
                other => others.push((reply_to, other)),
            }
        }
        for policy in [
            DiskFullPolicy::Allow,
            DiskFullPolicy::AllowFromReserve,
            DiskFullPolicy::Reject,
            DiskFullPolicy::ValidateOnly,
        ] {
            let batch: Vec<_> = commands.extract_if(.., |(_, command)| command.urgency() == policy).collect();
            if !batch.is_empty() {
                self.decide(batch, policy).await;
            }
        }
        for (reply_to, request) in others {
            match self.handle_quorum_request(request).await {
                Ok((reply, true)) => self.driver.respond(reply_to, Some(reply)),
                Ok((reply, false)) => self.unconfirmed.push((reply_to, reply)),
                Err(CommitError::Rejected(refusal)) => {
                    self.driver.respond(reply_to, Some(EncodedCommand::rejection(refusal)))
                }
                Err(CommitError::Retry) => self.driver.respond(reply_to, None),
            }
        }
        self.confirm_leadership(term).await;
    }

    async fn decide(&mut self, commands: Vec<(ReplyTo, EncodedCommand)>, policy: DiskFullPolicy) {
        let driver = self.driver.clone();
        let lost = match self.decide_batch(&commands, policy).await {
            Ok((replies, has_committed)) => {
                for ((reply_to, command), reply) in commands.into_iter().zip(replies) {
                    // A node learns its state from the log, so a heartbeat reply from a deposed leader does no harm.
                    if has_committed || command.kind == BrokerHeartbeat::KIND {
                        driver.respond(reply_to, Some(reply));
                    } else {
                        self.unconfirmed.push((reply_to, reply));
                    }
                }
                return;
            }
            Err(CommitError::Retry) => {
                return commands.into_iter().for_each(|(reply_to, _)| driver.respond(reply_to, None));
            }
            Err(CommitError::Rejected(lost)) => lost,
        };
        // An error may have depended on a change in the failed delta, so decide each command again without it.
        let term = driver.member.borrow().term();
        for (reply_to, command) in commands {
            let mut delta = MetadataDelta::on(&driver.image());
            let reply = self.controller_for(term).decide(driver.host.now(), &mut delta, &command);
            let is_valid = policy == DiskFullPolicy::ValidateOnly || delta.into_records().is_empty();
            self.unconfirmed.push((reply_to, if is_valid { reply } else { EncodedCommand::rejection(lost.clone()) }));
        }
    }

    /// Returns the replies, and whether anything was committed.
    async fn decide_batch(
        &mut self,
        commands: &[(ReplyTo, EncodedCommand)],
        policy: DiskFullPolicy,
    ) -> Result<(Vec<Bytes>, bool), CommitError> {
        let (term, driver) = (self.driver.active_term().await?, self.driver.clone());
        let (image, mut replies) = (driver.image(), Vec::new());
        let mut delta = MetadataDelta::on(&image);
        for (_, command) in commands {
            replies.push(self.controller_for(term).decide(driver.host.now(), &mut delta, command));
            if policy == DiskFullPolicy::ValidateOnly {
                delta = MetadataDelta::on(&image);
            }
            yield_now().await;
        }
        Ok((replies, self.commit(term, delta, policy).await?))
    }

    /// Returns `false` if there was nothing to commit.
    async fn commit(&mut self, term: u64, delta: MetadataDelta, policy: DiskFullPolicy) -> Result<bool, CommitError> {
        let (driver, records) = (self.driver.clone(), delta.into_records());
        if records.is_empty() {
            return if driver.member.borrow().term() == term { Ok(false) } else { Err(CommitError::Retry) };
        }
        let data = metadata::encode(records);
        if data.len() > ENTRY_BYTES_MAX {
            return Err(CommitError::Rejected(ControllerError::Policy(format!(
                "a commit may change {ENTRY_BYTES_MAX} bytes of metadata"
            ))));
        }
        if let Err(error) = self.reserve_space(data.len(), policy).await {
            let transfers_leadership =
                policy == DiskFullPolicy::Allow && driver.with_member(|member, _| member.transfer_leadership(|_| true));
            return Err(if transfers_leadership { CommitError::Retry } else { unwritable(&error) });
        }
        let proposed = driver.with_member(|member, now| (member.term() == term).then(|| member.propose(now, data))?);
        driver.await_commit(proposed.ok_or(CommitError::Retry)?).await.map(|()| true)
    }

    async fn reserve_space(&mut self, bytes: usize, policy: DiskFullPolicy) -> io::Result<()> {
        let dir = &self.driver.dir;
        if policy == DiskFullPolicy::Allow {
            return dir.reserve_space(bytes, SpaceClass::Vital).await;
        }
        let used = self.allowance_used + bytes;
        self.allowance_used = match dir.reserve_space(bytes, SpaceClass::Ordinary).await {
            Err(error)
                if policy == DiskFullPolicy::AllowFromReserve && is_disk_full(&error) && used <= ALLOWANCE_BYTES =>
            {
                dir.reserve_space(bytes, SpaceClass::Vital).await.map(|()| used)?
            }
            result => result.map(|()| 0)?,
        };
        Ok(())
    }

    /// Handles a request about the quorum itself. Returns the reply, and whether anything was committed.
    async fn handle_quorum_request(&mut self, request: ControllerRequest) -> Result<(Bytes, bool), CommitError> {
        let driver = &self.driver;
        driver.active_term().await?;
        let change = match request {
            ControllerRequest::AddVoter(key) => {
                driver.with_member(|member, now| member.add_voter(now, |peer| key.matches(peer)))
            }
            ControllerRequest::RemoveVoter(key) => {
                driver.with_member(|member, now| member.remove_voter(now, |peer| key.matches(peer)))
            }
            ControllerRequest::DescribeQuorum => return Ok((reply(driver.quorum_state()), false)),
            ControllerRequest::CatchUp | ControllerRequest::Decide(_) => return Ok((reply(()), false)),
        };
        match change {
            Ok(proposed) => driver.await_commit(proposed).await.map(|()| (reply(Ok::<(), VoterChangeError>(())), true)),
            Err(VoterChangeError::NotYet) => Err(CommitError::Retry),
            Err(refusal) => Ok((reply(Err::<(), _>(refusal)), false)),
        }
    }

    /// Sends the replies that committed nothing, once leadership is confirmed. `term` is the term in which they were
    /// decided.
    async fn confirm_leadership(&mut self, term: u64) {
        let driver = &self.driver;
        if self.unconfirmed.is_empty() {
            return;
        }
        let is_confirmed = driver.is_sole_voter()
            || match driver.with_member(|member, _| (member.term() == term).then(|| member.confirm())?) {
                Some(read_id) => driver.while_leading(|| driver.member.borrow().confirmed() >= read_id).await.is_ok(),
                None => false,
            };
        self.unconfirmed
            .drain(..)
            .for_each(|(reply_to, reply)| driver.respond(reply_to, is_confirmed.then_some(reply)));
    }
}

fn reply(value: impl Wire) -> Bytes {
    to_bytes(&Ok::<_, ControllerError>(value), 0).into()
}

fn unwritable(cause: &impl std::fmt::Display) -> CommitError {
    CommitError::Rejected(ControllerError::Storage(format!("cannot write the metadata log: {cause}")))
}

fn is_disk_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
