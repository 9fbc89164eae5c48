//! How many bytes a second a client may move, and how many connections it may open. `docs/quotas.md` is the
//! operator's view.

mod account;
mod admission;
mod ledger;
mod meter;
mod table;
mod tally;
#[cfg(test)]
mod tests;

pub use self::admission::{Admissions, Crowded, Pass};
pub use self::ledger::Ledger;
pub use self::meter::Meter;
pub use self::table::{Entity, Flow, NAME_BYTES_MAX, Name, Quota, Quotas};
pub use self::tally::{FetchTurn, Tally};
