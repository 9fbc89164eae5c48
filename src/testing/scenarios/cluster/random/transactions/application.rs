//! What the programs do that hold the transactional ids: commit, abort, stall, crash, and get replaced while they live.

use std::rc::Rc;
use std::time::Duration;

use super::Stage;
use super::history::Txn;
use super::reader::fetch_offset;
use super::session::{Refused, Session};
use crate::testing::scenarios::cluster::random::client::Client;
use crate::testing::scenarios::cluster::random::shape::{PARTITIONS, one_of};

const TIMEOUTS: [Duration; 3] = [Duration::from_millis(300), Duration::from_secs(1), Duration::from_secs(4)];
/// An id's transactions among so many share a group. The audit sees only the last offset of each group.
const TRANSACTIONS_IN_GROUP: u32 = 8;

/// Starts one session after another. The next comes when the last has ended, or else when that seems to have hung.
pub async fn supervise(mut client: Client, stage: Rc<Stage>, name: &'static str) {
    while !stage.is_ending.get() {
        let timeout = one_of(&mut client.rng, &TIMEOUTS);
        let mut session = Session::new(client.another(client.host.clone()), stage.clone(), name, timeout);
        let id = session.id;
        stage.note(id, format_args!("it starts"));
        let has_started = session.init().await.is_ok();
        client.host.spawn(async move {
            if has_started {
                _ = live(&mut session).await;
            }
            session.stage.leave(id);
        });
        for _ in 0..client.rng.u32(..60) {
            if stage.is_busy(id) {
                client.rest(100).await;
            }
        }
        let pause = one_of(&mut client.rng, &[1, 50, 600]);
        client.rest(pause).await;
    }
}

/// A crash ends it too, and leaves its transaction to a successor or to the timeout.
async fn live(session: &mut Session) -> Result<(), Refused> {
    while !session.stage.is_ending.get() {
        let txn = session.begin().await?;
        let staged = match fill(session, txn).await {
            Ok(staged) => staged,
            Err(Refused) if session.is_open => {
                session.end(txn, false).await?;
                continue;
            }
            Err(Refused) => break,
        };
        match session.client.rng.u8(..40) {
            0 => break,
            1..4 => {
                let partition = one_of(&mut session.client.rng, &PARTITIONS);
                session.write_in_vain(txn, partition).await?;
                session.end(txn, false).await?;
            }
            4..12 => session.end(txn, false).await?,
            _ => commit(session, txn, staged).await?,
        }
        let pause = one_of(&mut session.client.rng, &[1, 100, 500]);
        session.client.rest(pause).await;
    }
    Ok(())
}

fn group_of(session: &Session, txn: Txn) -> String {
    format!("{}-{}", session.id.name, txn.0 / TRANSACTIONS_IN_GROUP)
}

/// Writes records, an offset, or both. Returns the broker that took the offset.
async fn fill(session: &mut Session, txn: Txn) -> Result<Option<i32>, Refused> {
    for _ in 0..one_of(&mut session.client.rng, &[0, 1, 1, 1, 1, 2, 2, 3]) {
        let partitions: Vec<_> = PARTITIONS.into_iter().filter(|_| session.client.rng.bool()).collect();
        if !partitions.is_empty() {
            session.write(txn, &partitions).await?;
            dawdle(session).await;
        }
    }
    if session.is_open && session.client.rng.bool() {
        return Ok(None);
    }
    let broker = session.stage_offset(txn, &group_of(session, txn)).await?;
    dawdle(session).await;
    Ok(Some(broker))
}

async fn dawdle(session: &mut Session) {
    match session.client.rng.u8(..40) {
        0 => session.client.rest(2 * session.timeout.as_millis().min(1000) as u64).await,
        1..10 => session.client.rest(60).await,
        _ => {}
    }
}

/// Markers may follow the reply, but whoever took the offset must not give an older one as stable meanwhile.
async fn commit(session: &mut Session, txn: Txn, staged: Option<i32>) -> Result<(), Refused> {
    session.end(txn, true).await?;
    let group = group_of(session, txn);
    if let Some(broker) = staged
        && let Ok(offset) = fetch_offset(&mut session.client, broker, &group, true).await
    {
        session.stage.check(|history| history.offset_fetched(&group, offset, Some(txn)));
    }
    Ok(())
}

/// Commits one transaction over everything, in a new session.
pub async fn commit_last(client: Client, stage: Rc<Stage>, name: &'static str) {
    loop {
        let mut session = Session::new(client.another(client.host.clone()), stage.clone(), name, TIMEOUTS[2]);
        stage.note(session.id, format_args!("it starts"));
        let attempt = async {
            session.init().await?;
            let txn = session.begin().await?;
            session.write(txn, &PARTITIONS).await?;
            let broker = session.stage_offset(txn, &group_of(&session, txn)).await?;
            commit(&mut session, txn, Some(broker)).await
        };
        let outcome = attempt.await;
        stage.leave(session.id);
        if outcome.is_ok() {
            return;
        }
    }
}
