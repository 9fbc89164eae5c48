//! Injects faults into partition files: flipped bytes and unreadable blocks.

use std::path::PathBuf;

use fastrand::Rng;

use super::checker::Partition;
use super::shape::one_of;
use crate::model::Offset;
use crate::protocol::record;
use crate::testing::scenarios::Server;

/// A random topic file whose name ends with `suffix`, and a position in it that holds data.
fn random_position(rng: &mut Rng, server: &Server, suffix: &str) -> Option<(PathBuf, u64)> {
    let mut files = ["/plain-", "/synced-", "/compacted-"].map(|topic| server.files(topic, suffix)).concat();
    files.retain(|file| server.machine.file_len(file) > 0);
    let file = rng.choice(files)?;
    // Much of a file may be preallocated zeros.
    let used = server.machine.read_file(&file).iter().rposition(|&byte| byte != 0).unwrap_or(0);
    let position = rng.u64(..=used as u64);
    tracing::info!("  at {position} of {}", file.display());
    Some((file, position))
}

pub fn flip_any_byte(rng: &mut Rng, server: &Server) {
    let suffix = one_of(rng, &[".log", ".log", ""]);
    if let Some((file, position)) = random_position(rng, server, suffix) {
        server.machine.flip_byte(file, position);
    }
}

pub fn fail_some_reads(rng: &mut Rng, server: &Server) {
    let suffix = one_of(rng, &[".log", ".log", ".log", ".index"]);
    if let Some((file, position)) = random_position(rng, server, suffix) {
        server.machine.fail_reads(file, position..position + one_of(rng, &[1, 100_000]));
    }
}

/// Flips a byte in a batch that overlaps no range in `taken`, and adds its range. Only closed segments are used,
/// because corruption in data not known to be synced counts as a torn write, which only one node may have at a time.
pub fn flip_another_batch(rng: &mut Rng, server: &Server, partition: Partition, taken: &mut Vec<(Offset, Offset)>) {
    let mut segments = server.files(&format!("/{}-{}/", partition.topic, partition.index), ".log");
    segments.pop();
    let mut batches = Vec::new();
    for file in segments {
        let (bytes, mut position) = (server.machine.read_file(&file), 0);
        while let Ok(header) = record::verify(&bytes[position..]) {
            let (base, next) = (header.base_offset(), header.next_offset());
            if taken.iter().all(|&(other_base, other_next)| next <= other_base || other_next <= base) {
                batches.push((file.clone(), position, header.size(), (base, next)));
            }
            position += header.size();
        }
    }
    // Favor the hard cases: neighboring batches in one chunk, and the header fields that locate the next batch.
    batches.truncate(one_of(rng, &[8, usize::MAX]));
    let Some((file, position, size, offsets)) = rng.choice(batches) else { return };
    let span = one_of(rng, &[16, size]);
    let at = position + rng.usize(..span);
    tracing::info!("  at {at} of {} on {}, in {offsets:?}", file.display(), server.machine.name());
    server.machine.flip_byte(file, at as u64);
    taken.push(offsets);
}
