//! The two checksums in use: CRC-32C for Kafka's record batches and the journal frames around them, and CRC-32 (IEEE)
//! for every other file.

/// Carry-less multiplication has a higher startup cost than the CRC instruction, but much higher throughput.
const FOLDED_BYTES_MIN: usize = 512;

#[inline]
pub fn crc32c(bytes: &[u8]) -> u32 {
    if bytes.len() < FOLDED_BYTES_MIN { crc32c::crc32c(bytes) } else { crc_fast::crc32_iscsi(bytes) }
}

/// Extends `crc`, the CRC-32C of some earlier bytes, over `bytes`.
#[inline]
pub fn crc32c_append(crc: u32, bytes: &[u8]) -> u32 {
    crc32c::crc32c_append(crc, bytes)
}

/// The CRC-32C of two parts in a row, given that of each.
pub fn crc32c_combine(first: u32, second: u32, second_len: usize) -> u32 {
    crc32c::crc32c_combine(first, second, second_len)
}

pub fn crc32(bytes: &[u8]) -> u32 {
    crc32fast::hash(bytes)
}

/// Extends `crc`, the CRC-32 of some earlier bytes, over `bytes`.
pub fn crc32_append(crc: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(crc);
    hasher.update(bytes);
    hasher.finalize()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_checksum_has_its_standard_check_value_however_it_is_computed() {
        assert_eq!((crc32c(b"123456789"), crc32(b"123456789")), (0xe306_9283, 0xcbf4_3926));
        let long = Vec::from_iter((0..2 * FOLDED_BYTES_MIN).map(|at| (at % 251) as u8));
        let (head, rest) = long.split_at(61);
        assert_eq!(crc32c_append(crc32c(head), rest), crc32c(&long));
        assert_eq!(crc32c_combine(crc32c(head), crc32c(rest), rest.len()), crc32c(&long));
        assert_eq!(crc32_append(crc32(head), rest), crc32(&long));
    }
}
