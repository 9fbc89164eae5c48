//! Restores a corrupt batch from its own bytes, where its CRC proves the result.

use super::header::{BatchHeader, HEADER_BYTES};
use super::stored::for_each_time;
use crate::model::{LeaderEpoch, Offset};

/// CRC-32C's polynomial, bit-reversed.
const POLYNOMIAL: u32 = 0x82f6_3b78;
/// The largest batch in which a flipped bit is corrected. Worse damage passes for one flipped bit with a chance of one
/// in 4,096 at this size, and of one in a million at 256 bytes.
const CORRECTED_BYTES_MAX: usize = 64 << 10;

/// A copy of `bytes` with the length and the magic of one batch that fills them. The CRC covers neither.
pub fn reframed(bytes: &[u8]) -> Option<Vec<u8>> {
    let length = u32::try_from(bytes.len()).ok().filter(|_| bytes.len() >= HEADER_BYTES)?;
    let mut batch = bytes.to_vec();
    let header = BatchHeader::view_mut(&mut batch);
    header.length.set(length - BatchHeader::LENGTH_END as u32);
    header.magic = BatchHeader::MAGIC;
    Some(batch)
}

/// The batch that fills `bytes`, if at most one bit of its CRC or of what that covers is wrong. Its base offset and its
/// leader epoch may be wrong still.
pub fn restored(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut batch = reframed(bytes)?;
    let syndrome = BatchHeader::crc_of(&batch) ^ BatchHeader::view(&batch)?.crc.get();
    match syndrome.count_ones() {
        0 => {}
        1 => BatchHeader::update_crc(&mut batch),
        _ if batch.len() > CORRECTED_BYTES_MAX => return None,
        _ => {
            // A CRC is linear, so the difference depends only on the flipped bit's distance from the end.
            let shifted = |crc: &u32| Some((crc >> 1) ^ ((crc & 1) * POLYNOMIAL));
            let bits = 8 * (batch.len() - BatchHeader::CRC_END);
            let distance = std::iter::successors(Some(POLYNOMIAL), shifted).take(bits).position(|it| it == syndrome)?;
            batch[bytes.len() - 1 - distance / 8] ^= 0x80 >> (distance % 8);
        }
    }
    for_each_time(&batch, |_, _| ()).is_ok().then_some(batch)
}

/// Sets the two fields that the broker assigns.
pub fn set_position(batch: &mut [u8], base: Offset, epoch: LeaderEpoch) {
    let header = BatchHeader::view_mut(batch);
    header.base_offset.set(base.0);
    header.leader_epoch.set(epoch.0);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Timestamp;
    use crate::protocol::record::BatchBuilder;

    #[test]
    fn any_one_flipped_bit_is_corrected_and_two_under_the_crc_are_not() {
        let mut intact = BatchBuilder::default().record(Timestamp(7), Some(b"key"), Some(b"value")).build();
        set_position(&mut intact, Offset(3), LeaderEpoch(2));
        for bit in 0..8 * intact.len() {
            let mut corrupt = intact.clone();
            corrupt[bit / 8] ^= 1 << (bit % 8);
            let mut batch = restored(&corrupt).unwrap();
            set_position(&mut batch, Offset(3), LeaderEpoch(2));
            assert_eq!(batch, intact, "bit {bit}");
            if (BatchHeader::CRC_END..intact.len() - 2).contains(&(bit / 8)) {
                corrupt[intact.len() - 2] ^= 1;
                assert_eq!(restored(&corrupt), None, "bit {bit}");
            }
        }
    }
}
