//! The applications that own the transactional ids. They commit, abort, stall, crash, and get replaced while still
//! running.

use std::rc::Rc;
use std::time::Duration;

use super::TxnRunState;
use super::history::Txn;
use super::reader::fetch_offset;
use super::session::{ProducerSession, SessionError};
use crate::testing::scenarios::cluster::random::client::Client;
use crate::testing::scenarios::cluster::random::shape::{PARTITIONS, one_of};

const TIMEOUTS: [Duration; 3] = [Duration::from_millis(300), Duration::from_secs(1), Duration::from_secs(4)];
/// This many consecutive transaction numbers share a group, per transactional id. The audit sees only the last offset
/// of each group.
const TRANSACTIONS_IN_GROUP: u32 = 8;

/// Starts one session after another. The next starts when the previous one has ended or appears to hang.
pub async fn supervise(mut client: Client, shared: Rc<TxnRunState>, name: &'static str) {
    while !shared.is_ending.get() {
        let timeout = one_of(&mut client.rng, &TIMEOUTS);
        let mut session = ProducerSession::new(client.fork(client.host.clone()), shared.clone(), name, timeout);
        let id = session.id;
        shared.note(id, format_args!("it starts"));
        let has_started = session.init().await.is_ok();
        client.host.spawn(async move {
            if has_started {
                _ = run_session(&mut session).await;
            }
            session.shared.leave(id);
        });
        for _ in 0..client.rng.u32(..60) {
            if shared.is_busy(id) {
                client.sleep_up_to(100).await;
            }
        }
        let pause = one_of(&mut client.rng, &[1, 50, 600]);
        client.sleep_up_to(pause).await;
    }
}

/// A simulated crash also ends the session, leaving its transaction to a successor or to the timeout.
async fn run_session(session: &mut ProducerSession) -> Result<(), SessionError> {
    while !session.shared.is_ending.get() {
        let txn = session.begin().await?;
        let staged = match fill(session, txn).await {
            Ok(staged) => staged,
            Err(SessionError) if session.is_open => {
                session.end(txn, false).await?;
                continue;
            }
            Err(SessionError) => break,
        };
        match session.client.rng.u8(..40) {
            0 => break,
            1..4 => {
                let partition = one_of(&mut session.client.rng, &PARTITIONS);
                session.write_and_abandon(txn, partition).await?;
                session.end(txn, false).await?;
            }
            4..12 => session.end(txn, false).await?,
            _ => commit(session, txn, staged).await?,
        }
        let pause = one_of(&mut session.client.rng, &[1, 100, 500]);
        session.client.sleep_up_to(pause).await;
    }
    Ok(())
}

fn group_of(session: &ProducerSession, txn: Txn) -> String {
    format!("{}-{}", session.id.name, txn.0 / TRANSACTIONS_IN_GROUP)
}

/// Writes records, an offset, or both. Returns the broker that accepted the offset.
async fn fill(session: &mut ProducerSession, txn: Txn) -> Result<Option<i32>, SessionError> {
    for _ in 0..one_of(&mut session.client.rng, &[0, 1, 1, 1, 1, 2, 2, 3]) {
        let partitions: Vec<_> = PARTITIONS.into_iter().filter(|_| session.client.rng.bool()).collect();
        if !partitions.is_empty() {
            session.write(txn, &partitions).await?;
            maybe_stall(session).await;
        }
    }
    if session.is_open && session.client.rng.bool() {
        return Ok(None);
    }
    let broker = session.stage_offset(txn, &group_of(session, txn)).await?;
    maybe_stall(session).await;
    Ok(Some(broker))
}

async fn maybe_stall(session: &mut ProducerSession) {
    match session.client.rng.u8(..40) {
        0 => session.client.sleep_up_to(2 * session.timeout.as_millis().min(1000) as u64).await,
        1..10 => session.client.sleep_up_to(60).await,
        _ => {}
    }
}

/// Markers may be written after the response, but the broker that accepted the offset must not report an older one as
/// stable meanwhile.
async fn commit(session: &mut ProducerSession, txn: Txn, staged: Option<i32>) -> Result<(), SessionError> {
    session.end(txn, true).await?;
    let group = group_of(session, txn);
    if let Some(broker) = staged
        && let Ok(offset) = fetch_offset(&mut session.client, broker, &group, true).await
    {
        session.shared.check(|history| history.offset_fetched(&group, offset, Some(txn)));
    }
    Ok(())
}

/// Commits one transaction over all partitions and a group, in a new session.
pub async fn commit_last(client: Client, shared: Rc<TxnRunState>, name: &'static str) {
    loop {
        let mut session = ProducerSession::new(client.fork(client.host.clone()), shared.clone(), name, TIMEOUTS[2]);
        shared.note(session.id, format_args!("it starts"));
        let attempt = async {
            session.init().await?;
            let txn = session.begin().await?;
            session.write(txn, &PARTITIONS).await?;
            let broker = session.stage_offset(txn, &group_of(&session, txn)).await?;
            commit(&mut session, txn, Some(broker)).await
        };
        let result = attempt.await;
        shared.leave(session.id);
        if result.is_ok() {
            return;
        }
    }
}
