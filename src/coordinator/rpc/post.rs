//! Errands between the cores of a node.

use std::sync::Arc;

use futures_lite::future;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::Relay;
use super::tickets::Ticket;
use crate::host::mailbox::{self, Receiver, Sender};
use crate::host::yield_now;
use crate::model::ShardId;
use crate::protocol::wire::errand::{Errand, Outcome};

/// A full mailbox loses the letter, and its errand runs out of time.
const LETTERS_MAX: usize = 8192;
/// How many letters are read before the shard's other tasks have a turn.
const LETTERS_PER_TURN: usize = 64;

enum Letter {
    Errand { from: ShardId, number: u64, errand: Errand },
    Outcome { number: u64, outcome: Outcome },
}

/// The mailboxes of all the shards of a node.
#[derive(Clone)]
pub struct Post(Arc<[(Sender<Letter>, Receiver<Letter>)]>);

impl Post {
    pub fn new(cores: usize) -> Self {
        Self((0..cores).map(|_| mailbox::queue(LETTERS_MAX)).collect())
    }

    /// The metadata may still name a core that this run of the node lacks.
    fn offer(&self, to: ShardId, letter: Letter) -> bool {
        self.0.get(usize::from(to.0)).map(|(mailbox, _)| mailbox.offer(letter)).is_some()
    }
}

impl Relay {
    fn shard(&self) -> ShardId {
        self.broker.id.split().expect("a shard has this id").1
    }

    pub(super) fn post_to(&self, shard: ShardId, errand: Errand) -> Ticket {
        let ticket = self.posted.issue();
        if !self.post.offer(shard, Letter::Errand { from: self.shard(), number: ticket.number, errand }) {
            self.posted.settle(ticket.number, Outcome::Unserved);
        }
        ticket
    }

    /// It never completes.
    pub(super) async fn serve_post(&self) {
        let (mailbox, mut serving) = (&self.post.0[usize::from(self.shard().0)].1, FuturesUnordered::new());
        loop {
            let reply = async {
                while let Some((to, letter)) = serving.next().await {
                    self.post.offer(to, letter);
                }
                future::pending().await
            };
            let first = future::or(reply, mailbox.receive()).await.expect("the post keeps every sender");
            let more = std::iter::from_fn(|| mailbox.try_receive()).take(LETTERS_PER_TURN);
            for letter in std::iter::once(first).chain(more) {
                match letter {
                    Letter::Outcome { number, outcome } => self.posted.settle(number, outcome),
                    Letter::Errand { from, number, errand } => {
                        serving
                            .push(self.admit(errand).map(move |outcome| (from, Letter::Outcome { number, outcome })));
                    }
                }
            }
            yield_now().await;
        }
    }
}
