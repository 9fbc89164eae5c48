//! A leader's question before a producer's first write of a transaction. Without it, a stray or late batch could open
//! a transaction that no marker ever ends.

use std::rc::Rc;

use crate::coordinator::rpc::{EnlistRefusal, Enlistment, Relay};
use crate::replica::partition::{Check, Partition};

/// A producer may write while the marker of its last transaction is on its way, or is lost. That voids the first
/// answer, and nothing that a sound client does voids the second.
const ROUNDS: usize = 2;

/// What to append with, which is `None` where the transaction is open already.
pub type Clearance = Result<Option<Check>, EnlistRefusal>;

/// One clearance for each of `partitions`, which take the place of those in `enlistment`.
pub async fn clear(relay: &Rc<Relay>, enlistment: Enlistment, partitions: &[Rc<Partition>]) -> Vec<Clearance> {
    let Enlistment { producer, epoch, adds, .. } = enlistment;
    let mut clearances = vec![Err(EnlistRefusal::Concurrent); partitions.len()];
    let mut unclear: Vec<usize> = (0..partitions.len()).collect();
    for _ in 0..ROUNDS {
        let mut checks = Vec::new();
        for place in unclear.drain(..) {
            match partitions[place].begin_check(producer, epoch) {
                Some(check) => checks.push((place, check)),
                None => clearances[place] = Ok(None),
            }
        }
        if checks.is_empty() {
            break;
        }
        let asked = checks.iter().map(|&(place, _)| partitions[place].log().id()).collect();
        let verdicts = relay.enlist(Enlistment { partitions: asked, ..enlistment.clone() }).await;
        for ((place, check), verdict) in checks.into_iter().zip(verdicts) {
            let partition = &partitions[place];
            if let Some(abort) = partition.abort_before(producer, epoch).filter(|_| verdict.is_ok()) {
                // Or else the marker of the new transaction would decide the forgotten one too.
                relay.abort_forgotten(abort, partition.log().id()).await;
                unclear.push(place);
            } else if verdict.is_ok() && partition.has_voided(check, producer, adds) {
                unclear.push(place);
            } else {
                clearances[place] = verdict.map(|()| Some(check));
            }
        }
    }
    clearances
}
