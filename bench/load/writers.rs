//! What a turn asks of producers, whether they are plain or transactional.

use anyhow::Result;

use super::work::{Origin, Work};

/// A *request* here is one Produce, or a whole transaction. Those that are paced have numbers, from 0 in each turn,
/// from which follows when each was due. The writers' sockets have the tokens from 0 in the load's epoll.
pub trait Writers {
    /// What a request carries on average.
    fn records_per_request(&self) -> f64;

    /// So many requests reach each leader once from each producer.
    fn round(&self) -> u64;

    fn begin_turn(&mut self);

    /// Sends a request now, or as soon as its producer can.
    fn offer(&mut self, number: u64) -> Result<()>;

    /// While this is on, every pipeline is kept full.
    fn flood(&mut self, on: bool) -> Result<()>;

    /// Serves a socket that is ready, and tells of each request that is now complete.
    fn serve(&mut self, token: usize, acknowledged: &mut dyn FnMut(u64, Work)) -> Result<()>;

    fn is_idle(&self) -> bool;

    /// The paced request that carried a batch of this turn.
    fn number_of(&self, origin: Origin) -> Option<u64>;

    /// Where a partition must end.
    fn offsets_taken(&self, partition: usize) -> i64;
}
