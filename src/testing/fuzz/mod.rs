//! Fuzz targets for our own parsers. `tests/fuzz/README.md` explains how to run them.
//!
//! A target has several [`Part`]s, and the first byte of an input selects one. A part that needs a module's private
//! items lives in that module's `fuzz.rs`.

mod batches;
pub mod checksums;
#[cfg(feature = "fuzz")]
mod driver;
mod files;
mod metadata;
mod peers;
mod requests;
mod round;
mod sample;
mod smoke;

use std::fmt::Debug;

use crate::cluster::controller;
use crate::cluster::raft;
use crate::config;
use crate::coordinator::group;
use crate::protocol::wire::{Wire, from_bytes, to_bytes};
use crate::security::{ranger, sasl, tls};

/// Separates the messages in an input. Unlike a length prefix, it stays valid when a mutation adds or removes bytes.
const SEPARATOR: &[u8] = b"\xfe|\xfd";

macro_rules! targets {
    ($($name:ident: $parts:expr,)*) => {
        $(fn $name() -> Target {
            Target(Vec::from($parts))
        })*

        #[cfg(feature = "fuzz")]
        fn target(name: &str) -> Option<Target> {
            match name {
                $(stringify!($name) => Some($name()),)*
                _ => None,
            }
        }

        mod survives_its_seeds_and_some_mutations {
            $(#[test]
            fn $name() {
                super::smoke::test(&super::$name());
            })*
        }
    };
}

targets! {
    requests: [requests::frames(), requests::stream(), requests::sasl(), requests::consumer_protocol()],
    batches: [batches::produced(), batches::records(), batches::stored()],
    peers: [
        peers::pushes(),
        peers::reports(),
        peers::repairs(),
        peers::txn_requests(),
        peers::raft_listener(),
        peers::replies(),
        raft::fuzz::messages(),
        controller::fuzz::commands(),
    ],
    journal: [files::journal(), files::segment(), metadata::log()],
    indexes: [".index", ".aborted", "checkpoint", ".roster", "t-0/partition.meta", "ringmill.meta"].map(files::sealed),
    snapshots: [
        files::sealed("t-0/partition.snapshot"),
        metadata::records(),
        group::fuzz::changes(),
        files::logged("__consumer_offsets-0/"),
        files::logged("__transaction_state-0/"),
    ],
    properties: [config::fuzz::file(), config::fuzz::secrets(), config::fuzz::live(), tls::fuzz::mapping_rules()],
    credentials: [sasl::test_tokens::fuzz_tokens(), sasl::fuzz_rules()],
    policies: [ranger::fuzz::downloads(), config::fuzz::ranger_xml()],
}

type RunFn = dyn Fn(&[u8]) -> bool;

pub struct Part {
    name: &'static str,
    seeds: Box<dyn Fn() -> Vec<Vec<u8>>>,
    /// Returns whether the input was accepted. Every seed must be.
    run: Box<RunFn>,
    /// How many mutations `cargo test` tries.
    mutations: usize,
}

impl Part {
    pub fn new(
        name: &'static str,
        seeds: impl Fn() -> Vec<Vec<u8>> + 'static,
        run: impl Fn(&[u8]) -> bool + 'static,
    ) -> Self {
        Self { name, seeds: Box::new(seeds), run: Box::new(run), mutations: 200 }
    }

    /// For a part that starts a node for each input.
    fn slow(self) -> Self {
        Self { mutations: 8, ..self }
    }
}

struct Target(Vec<Part>);

pub fn pieces(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(input);
    std::iter::from_fn(move || {
        let all = rest?;
        let end = (0..all.len()).find(|&at| all[at] == SEPARATOR[0] && all[at..].starts_with(SEPARATOR));
        rest = end.map(|end| &all[end + SEPARATOR.len()..]);
        Some(&all[..end.unwrap_or(all.len())])
    })
}

pub fn joined(pieces: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<u8> {
    Vec::from_iter(pieces.into_iter().map(|piece| piece.as_ref().to_vec())).join(SEPARATOR)
}

/// Decodes a value, and checks that it survives a round trip.
pub fn decoded<T: Wire + PartialEq + Debug>(bytes: &[u8]) -> Option<T> {
    let value = from_bytes(bytes, 0).ok()?;
    assert_eq!(from_bytes(&to_bytes(&value, 0), 0).as_ref(), Ok(&value));
    Some(value)
}
