//! Runs the active controller: decides commands on a delta, commits the delta, and only then replies.
//!
//! Only one delta is in flight at a time, so each starts from exactly the image on which it will be replayed. A reply
//! that committed nothing waits until the voters confirm that this node is still the leader.

use std::rc::Rc;

use bytes::Bytes;

use super::context::DriverContext;
use super::protocol::ControllerRequest;
use super::raft_client::RaftClient;
use super::request_queue::{ReplyTo, RequestQueue};
use super::voters::QuorumState;
use crate::cluster::controller::{
    BrokerHeartbeat, BrokerRegistration, Controller, ControllerError, DiskFullPolicy, EncodedCommand, MetadataDelta,
    TaggedCommand, encode_reply,
};
use crate::cluster::metadata;
use crate::cluster::raft::{LogPosition, VoterChangeError};
use crate::host::yield_now;

/// The size limit of one commit, and of one command.
pub const ENTRY_BYTES_MAX: usize = 32 << 20;

/// Why a delta was not committed, or may not have been.
enum CommitError {
    /// The node is no longer the leader, or cannot handle the request yet.
    Retry,
    Rejected(ControllerError),
}

pub struct ActiveController {
    context: Rc<DriverContext>,
    raft: Rc<RaftClient>,
    queue: Rc<RequestQueue>,
    /// The controller, and the term for which it was created.
    controller: Option<(u64, Controller)>,
    /// Replies that wait for [`Self::confirm_leadership`].
    unconfirmed: Vec<(ReplyTo, Bytes)>,
}

impl ActiveController {
    pub fn new(context: &Rc<DriverContext>, raft: &Rc<RaftClient>, queue: &Rc<RequestQueue>) -> Self {
        let (context, raft, queue) = (context.clone(), raft.clone(), queue.clone());
        Self { context, raft, queue, controller: None, unconfirmed: Vec::new() }
    }

    /// Returns when the driver stops, so that no disk operation is cancelled.
    pub async fn run(mut self) {
        while !self.context.is_stopped() {
            self.await_work().await;
            self.serve(self.queue.take_batch()).await;
            self.run_periodic_work().await;
        }
    }

    /// Waits until `is_done`. Fails if the node first loses leadership or fails to write.
    async fn while_leading(&self, is_done: impl Fn() -> bool) -> Result<(), CommitError> {
        let (term, failures) = (self.raft.member().term(), self.raft.log().failed_appends());
        let is_same_term = || self.raft.member().term() == term;
        let still_leads = || is_same_term() && self.raft.member().leads() && !self.context.is_stopped();
        self.context.until(|| is_done() || !still_leads()).await;
        if is_done() && is_same_term() && !self.context.is_stopped() {
            Ok(())
        } else if self.raft.log().failed_appends() != failures && self.raft.member().is_sole_voter() {
            Err(unwritable(&self.raft.log().last_failure()))
        } else {
            Err(CommitError::Retry)
        }
    }

    async fn await_commit(&self, proposed: LogPosition) -> Result<(), CommitError> {
        self.while_leading(|| self.raft.member().applied().index >= proposed.index).await
    }

    /// Waits for a term in which this node may decide commands. A sole voter elects itself on demand.
    async fn active_term(&self) -> Result<u64, CommitError> {
        let active_term = || self.raft.member().active_term();
        if active_term().is_none() && self.raft.member().is_sole_voter() {
            self.raft.with_member(|member, now| member.start_fast_election(now));
        }
        self.while_leading(|| active_term().is_some()).await?;
        active_term().ok_or(CommitError::Retry)
    }

    async fn await_work(&self) {
        let active_term = self.raft.member().active_term();
        let tick = match &self.controller {
            _ if active_term.is_none() => None,
            Some((term, controller)) if Some(*term) == active_term => Some(controller.next_deadline()),
            _ => return,
        };
        let work = self.context.until(|| {
            !self.queue.is_empty() || self.raft.member().active_term() != active_term || self.context.is_stopped()
        });
        match tick {
            Some(tick) => _ = self.context.host.timeout_at(tick, work).await,
            None => work.await,
        }
    }

    fn controller_for(&mut self, term: u64) -> &mut Controller {
        let DriverContext { config, host, .. } = &*self.context;
        self.controller.take_if(|(its_term, _)| *its_term != term);
        let fresh = || (term, Controller::new(config, &self.raft.image(), host.now(), host.random()));
        &mut self.controller.get_or_insert_with(fresh).1
    }

    /// Fences dead nodes and runs the controller's tick. If the commit fails, a later tick redoes the work.
    async fn run_periodic_work(&mut self) {
        let (dead_nodes, image) = (self.queue.take_nodes_to_fence(), self.raft.image());
        let Some(term) = self.raft.member().active_term().filter(|_| !self.context.is_stopped()) else { return };
        let (now, raft, controller) = (self.context.host.now(), self.raft.clone(), self.controller_for(term));
        let is_due = now >= controller.next_deadline();
        if is_due || !dead_nodes.is_empty() {
            let mut delta = MetadataDelta::on(&image);
            dead_nodes
                .into_iter()
                .for_each(|(node, broker_epoch)| controller.fence_at_once(now, &mut delta, node, broker_epoch));
            if is_due {
                controller.set_member_versions(raft.member_versions());
                controller.on_tick(now, &mut delta);
            }
            _ = self.commit(term, delta, DiskFullPolicy::Allow).await;
        }
    }

    /// Commits the commands of each [`DiskFullPolicy`] separately, so that a full disk rejects only what it must.
    async fn serve(&mut self, requests: Vec<(ReplyTo, ControllerRequest)>) {
        let (term, mut commands, mut others) = (self.raft.member().term(), Vec::new(), Vec::new());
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
            let batch: Vec<_> = commands.extract_if(.., |(_, command)| command.disk_full_policy() == policy).collect();
            if !batch.is_empty() {
                self.decide(batch, policy).await;
            }
        }
        for (reply_to, request) in others {
            match self.handle_quorum_request(request).await {
                Ok((reply, true)) => self.queue.respond(reply_to, Some(reply)),
                Ok((reply, false)) => self.unconfirmed.push((reply_to, reply)),
                Err(CommitError::Rejected(error)) => {
                    self.queue.respond(reply_to, Some(EncodedCommand::rejection(error)))
                }
                Err(CommitError::Retry) => self.queue.respond(reply_to, None),
            }
        }
        self.confirm_leadership(term).await;
    }

    async fn decide(&mut self, commands: Vec<(ReplyTo, EncodedCommand)>, policy: DiskFullPolicy) {
        let failure = match self.decide_batch(&commands, policy).await {
            Ok((replies, has_committed)) => {
                for ((reply_to, command), reply) in commands.into_iter().zip(replies) {
                    // A node learns its state from the log, so a heartbeat reply from a deposed leader does no harm.
                    if has_committed || command.kind == BrokerHeartbeat::KIND {
                        self.queue.respond(reply_to, Some(reply));
                    } else {
                        self.unconfirmed.push((reply_to, reply));
                    }
                }
                return;
            }
            Err(CommitError::Retry) => {
                return commands.into_iter().for_each(|(reply_to, _)| self.queue.respond(reply_to, None));
            }
            Err(CommitError::Rejected(failure)) => failure,
        };
        // An error may have depended on a change in the failed delta, so decide each command again without it.
        let term = self.raft.member().term();
        for (reply_to, command) in commands {
            let mut delta = MetadataDelta::on(&self.raft.image());
            let reply = self.decide_one(term, &mut delta, &command);
            let is_valid = policy == DiskFullPolicy::ValidateOnly || delta.into_records().is_empty();
            self.unconfirmed
                .push((reply_to, if is_valid { reply } else { EncodedCommand::rejection(failure.clone()) }));
        }
    }

    fn decide_one(&mut self, term: u64, delta: &mut MetadataDelta, command: &EncodedCommand) -> Bytes {
        let now = self.context.host.now();
        // Only an administrator's command or a registration can need a newer peer version, and those are rare.
        if command.disk_full_policy() != DiskFullPolicy::Allow || command.kind == BrokerRegistration::KIND {
            let versions = self.raft.member_versions();
            self.controller_for(term).set_member_versions(versions);
        }
        tracing::debug!("deciding {} of {} bytes", command.name(), command.body.len());
        self.controller_for(term).decide(now, delta, command)
    }

    /// Returns the replies, and whether anything was committed.
    async fn decide_batch(
        &mut self,
        commands: &[(ReplyTo, EncodedCommand)],
        policy: DiskFullPolicy,
    ) -> Result<(Vec<Bytes>, bool), CommitError> {
        let term = self.active_term().await?;
        let (image, mut replies) = (self.raft.image(), Vec::new());
        let mut delta = MetadataDelta::on(&image);
        for (_, command) in commands {
            replies.push(self.decide_one(term, &mut delta, command));
            if policy == DiskFullPolicy::ValidateOnly {
                delta = MetadataDelta::on(&image);
            }
            yield_now().await;
        }
        Ok((replies, self.commit(term, delta, policy).await?))
    }

    /// Returns `false` if there was nothing to commit.
    async fn commit(&self, term: u64, delta: MetadataDelta, policy: DiskFullPolicy) -> Result<bool, CommitError> {
        let records = delta.into_records();
        if records.is_empty() {
            return if self.raft.member().term() == term { Ok(false) } else { Err(CommitError::Retry) };
        }
        let data = metadata::encode(records);
        if data.len() > ENTRY_BYTES_MAX {
            return Err(CommitError::Rejected(ControllerError::Policy(format!(
                "a commit may change {ENTRY_BYTES_MAX} bytes of metadata"
            ))));
        }
        if let Err(error) = self.raft.log().reserve_space(data.len(), policy).await {
            let transfers_leadership = policy == DiskFullPolicy::Allow
                && self.raft.with_member(|member, _| member.transfer_leadership(|_| true));
            return Err(if transfers_leadership { CommitError::Retry } else { unwritable(&error) });
        }
        let proposed =
            self.raft.with_member(|member, now| (member.term() == term).then(|| member.propose(now, data))?);
        self.await_commit(proposed.ok_or(CommitError::Retry)?).await.map(|()| true)
    }

    /// Handles a request about the quorum itself. Returns the reply, and whether anything was committed.
    async fn handle_quorum_request(&self, request: ControllerRequest) -> Result<(Bytes, bool), CommitError> {
        self.active_term().await?;
        let change = match request {
            ControllerRequest::AddVoter(key) => {
                self.raft.with_member(|member, now| member.add_voter(now, |peer| key.matches(peer)))
            }
            ControllerRequest::RemoveVoter(key) => {
                self.raft.with_member(|member, now| member.remove_voter(now, |peer| key.matches(peer)))
            }
            ControllerRequest::UnregisterController(node) => {
                match self.raft.with_member(|member, now| member.remove_controller(now, node)).transpose() {
                    Some(change) => change,
                    None => return Ok((encode_reply(Ok::<(), VoterChangeError>(())), false)),
                }
            }
            ControllerRequest::DescribeQuorum => {
                let state = QuorumState::of(&self.raft.member(), self.context.me.node, &self.context.host);
                return Ok((encode_reply(state), false));
            }
            ControllerRequest::CatchUp | ControllerRequest::Decide(_) => return Ok((encode_reply(()), false)),
        };
        match change {
            Ok(proposed) => {
                self.await_commit(proposed).await.map(|()| (encode_reply(Ok::<(), VoterChangeError>(())), true))
            }
            Err(VoterChangeError::NotYet) => Err(CommitError::Retry),
            Err(error) => Ok((encode_reply(Err::<(), _>(error)), false)),
        }
    }

    /// Sends the replies that committed nothing, once leadership is confirmed. `term` is the term in which they were
    /// decided.
    async fn confirm_leadership(&mut self, term: u64) {
        if self.unconfirmed.is_empty() {
            return;
        }
        let is_confirmed = self.raft.member().is_sole_voter()
            || match self.raft.with_member(|member, _| (member.term() == term).then(|| member.confirm())?) {
                Some(read_id) => self.while_leading(|| self.raft.member().confirmed() >= read_id).await.is_ok(),
                None => false,
            };
        self.unconfirmed
            .drain(..)
            .for_each(|(reply_to, reply)| self.queue.respond(reply_to, is_confirmed.then_some(reply)));
    }
}

fn unwritable(cause: &impl std::fmt::Display) -> CommitError {
    CommitError::Rejected(ControllerError::Storage(format!("cannot write the metadata log: {cause}")))
}
