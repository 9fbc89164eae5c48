//! The interface between a turn and the clients that send its requests.

use anyhow::Result;

use super::work::{BatchId, Work};

/// A *request* here is one request of the protocol, or a whole transaction. Paced requests are numbered from 0 in each
/// turn, which determines when each was due. The writers' sockets have the epoll tokens from 0.
pub trait Writers {
    /// What a request carries on average.
    fn records_per_request(&self) -> f64;

    /// This many requests reach each leader once from each producer.
    fn round(&self) -> u64;

    fn begin_turn(&mut self);

    /// Sends a request now, or as soon as its producer can.
    fn offer(&mut self, number: u64) -> Result<()>;

    /// While this is on, every pipeline is kept full.
    fn flood(&mut self, on: bool) -> Result<()>;

    /// Handles a ready socket, and reports each request that is now complete.
    fn serve(&mut self, token: usize, acknowledged: &mut dyn FnMut(u64, Work)) -> Result<()>;

    fn is_idle(&self) -> bool;

    /// The paced request that carried a batch of this turn.
    fn number_of(&self, origin: BatchId) -> Option<u64>;

    /// The expected end offset of a partition.
    fn offsets_taken(&self, partition: usize) -> i64;
}
