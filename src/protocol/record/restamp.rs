//! Reuses one built batch with new sequence numbers, without rereading its records to compute each CRC.

use std::array;

use super::header::{BatchHeader, HEADER_BYTES};
use crate::model::{Sequence, Timestamp};
use crate::protocol::checksum;

/// A CRC is linear. The CRC of a batch is therefore the body's CRC, XORed with each set bit of the header's CRC shifted
/// by the body's length.
#[derive(Clone, Debug)]
pub struct Restamper {
    body_crc: u32,
    shifted_bits: [u32; 32],
}

impl Restamper {
    /// Works for every batch with the same body as `batch`. All its records must have the same timestamp.
    pub fn new(batch: &[u8]) -> Self {
        let body = &batch[HEADER_BYTES..];
        let shifted_bits = array::from_fn(|bit| checksum::crc32c_combine(1 << bit, 0, body.len()));
        Self { body_crc: checksum::crc32c(body), shifted_bits }
    }

    /// Changes the header at the start of `batch`.
    #[inline]
    pub fn restamp(&self, batch: &mut [u8], first: Sequence, time: Timestamp) {
        let header = BatchHeader::view_mut(batch);
        header.base_sequence.set(first.0);
        header.base_timestamp.set(time.0);
        header.max_timestamp.set(time.0);
        let header_crc = BatchHeader::crc_of(&batch[..HEADER_BYTES]);
        let shifted = (0..32).fold(0, |crc, bit| crc ^ ((header_crc >> bit & 1) * self.shifted_bits[bit]));
        BatchHeader::view_mut(batch).crc.set(shifted ^ self.body_crc);
    }
}
