//! Verifies stored batches in the background. Corruption is recorded as in any other read.

use std::rc::Rc;

use super::segment_reader::{Location, SegmentReader};
use super::{Log, report};
use crate::model::Offset;

pub async fn scrub_chunk(log: &Rc<Log>, offset: Offset) -> Option<(Offset, usize)> {
    let reader = SegmentReader::new(log);
    let version = reader.version();
    match reader.locate(offset).await.ok()? {
        Some(Location::Chunk(chunk)) => {
            let (end, bytes) = (chunk.offsets.end, chunk.len());
            let _ = reader.read_chunk(version, chunk).await;
            Some((if reader.version() == version { end } else { offset }, bytes))
        }
        Some(Location::Gap(end)) => Some((end, 0)),
        Some(Location::Missing) => {
            if log.state().segments.containing(offset).is_some() && log.state().is_stable() {
                report::missing(log, offset);
            }
            None
        }
        None => Some((offset, 0)),
    }
}
