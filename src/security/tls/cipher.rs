//! Encrypts or decrypts the records of one direction, in place: RFC 8446 5.2 for TLS 1.3, and RFC 5288 and 7905 for
//! 1.2.

use std::io;

use ring::aead::{self, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use rustls::ConnectionTrafficSecrets as Secrets;

pub const ALERT: u8 = 21;
pub const HANDSHAKE: u8 = 22;
pub const DATA: u8 = 23;

pub const HEADER_BYTES: usize = 5;
pub const CONTENT_MAX: usize = 1 << 14;
/// The longest record that a peer may send.
pub const RECORD_MAX: usize = HEADER_BYTES + CONTENT_MAX + 256;
const TAG_BYTES: usize = 16;
const EXPLICIT_NONCE_BYTES: usize = 8;
/// The most by which a record of ours is longer than its content.
pub const OVERHEAD_MAX: usize = HEADER_BYTES + EXPLICIT_NONCE_BYTES + TAG_BYTES;
/// What AES-GCM may protect under one key: 2^24 full records, within the margin of RFC 8446 5.5.
const GCM_BYTES_MAX: u64 = 1 << 38;

pub struct Cipher {
    key: LessSafeKey,
    iv: [u8; NONCE_LEN],
    sequence: u64,
    is_tls13: bool,
    /// How many bytes of the nonce each record carries.
    explicit_bytes: usize,
    bytes_left: u64,
}

pub fn invalid_data(what: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

/// The length of the record at the start of `bytes`, once its header is complete.
pub fn record_len(bytes: &[u8]) -> io::Result<Option<usize>> {
    let Some(&[_, _, _, high, low]) = bytes.first_chunk() else { return Ok(None) };
    let len = HEADER_BYTES + usize::from(u16::from_be_bytes([high, low]));
    if len > RECORD_MAX { Err(invalid_data(format!("a TLS record announces {len} bytes"))) } else { Ok(Some(len)) }
}

fn header(kind: u8, len: usize) -> [u8; HEADER_BYTES] {
    let [high, low] = (len as u16).to_be_bytes();
    [kind, 3, 3, high, low]
}

impl Cipher {
    pub fn new((sequence, secrets): (u64, Secrets), is_tls13: bool) -> Self {
        let explicit_bytes = if is_tls13 { 0 } else { EXPLICIT_NONCE_BYTES };
        let (algorithm, key, iv, explicit_bytes, bytes_left) = match secrets {
            Secrets::Aes128Gcm { key, iv } => (&aead::AES_128_GCM, key, iv, explicit_bytes, GCM_BYTES_MAX),
            Secrets::Aes256Gcm { key, iv } => (&aead::AES_256_GCM, key, iv, explicit_bytes, GCM_BYTES_MAX),
            Secrets::Chacha20Poly1305 { key, iv } => (&aead::CHACHA20_POLY1305, key, iv, 0, u64::MAX),
            _ => unreachable!("no other cipher is offered"),
        };
        let key = LessSafeKey::new(UnboundKey::new(algorithm, key.as_ref()).expect("the key is of its cipher"));
        let iv = iv.as_ref().try_into().expect("every cipher has a nonce of 12 bytes");
        Self { key, iv, sequence, is_tls13, explicit_bytes, bytes_left }
    }

    pub fn is_tls13(&self) -> bool {
        self.is_tls13
    }

    /// Whether the key has reached its usage limit, and must be replaced before the next write.
    pub fn is_exhausted(&self) -> bool {
        self.bytes_left == 0
    }

    #[cfg(test)]
    pub fn exhaust(&mut self) {
        self.bytes_left = 0;
    }

    /// How much longer an encrypted record is than its content.
    pub fn overhead(&self) -> usize {
        HEADER_BYTES + self.explicit_bytes + usize::from(self.is_tls13) + TAG_BYTES
    }

    /// Appends a record to `out`. `fill` appends its content, of at most [`CONTENT_MAX`] bytes.
    pub fn seal(&mut self, kind: u8, out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>)) {
        let (start, nonce) = (out.len(), self.nonce());
        out.extend_from_slice(&[0; HEADER_BYTES]);
        out.extend_from_slice(&nonce[NONCE_LEN - self.explicit_bytes..]);
        let content = out.len();
        fill(out);
        let len = out.len() - content;
        assert!(len <= CONTENT_MAX);
        out.extend(self.is_tls13.then_some(kind));
        let header = header(if self.is_tls13 { DATA } else { kind }, len + self.overhead() - HEADER_BYTES);
        out[start..start + HEADER_BYTES].copy_from_slice(&header);
        let old = self.tls12_associated_data(kind, len);
        let associated = Aad::from(if self.is_tls13 { &header[..] } else { &old });
        let tag =
            self.key.seal_in_place_separate_tag(Nonce::assume_unique_for_key(nonce), associated, &mut out[content..]);
        out.extend_from_slice(tag.expect("a record is within the cipher's limit").as_ref());
        self.sequence = self.sequence.strict_add(1);
        self.bytes_left = self.bytes_left.saturating_sub((len + 2 * TAG_BYTES) as u64);
    }

    /// Decrypts the record `bytes[start..]`, and moves its content to the front of `bytes` in the same pass. Returns
    /// its content type and length.
    pub fn open(&mut self, bytes: &mut [u8], start: usize) -> io::Result<(u8, usize)> {
        let forged = || invalid_data("a TLS record does not decrypt");
        let sealed = start + HEADER_BYTES + self.explicit_bytes;
        let len = bytes.len().checked_sub(sealed + TAG_BYTES).ok_or_else(forged)?;
        let header: [u8; HEADER_BYTES] = *bytes[start..].first_chunk().expect("a record has a header");
        let mut nonce = self.nonce();
        nonce[NONCE_LEN - self.explicit_bytes..].copy_from_slice(&bytes[start + HEADER_BYTES..sealed]);
        let old = self.tls12_associated_data(header[0], len);
        let associated = Aad::from(if self.is_tls13 { &header[..] } else { &old });
        let content = self.key.open_within(Nonce::assume_unique_for_key(nonce), associated, bytes, sealed..);
        let content = content.map_err(|_| forged())?;
        self.sequence = self.sequence.strict_add(1);
        let (kind, len) = if self.is_tls13 {
            let end = content.iter().rposition(|&byte| byte != 0).filter(|_| header[0] == DATA);
            end.map(|end| (content[end], end)).ok_or_else(|| invalid_data("a TLS record is of no kind"))?
        } else {
            (header[0], len)
        };
        if len > CONTENT_MAX { Err(invalid_data(format!("a TLS record holds {len} bytes"))) } else { Ok((kind, len)) }
    }

    fn nonce(&self) -> [u8; NONCE_LEN] {
        let mut nonce = self.iv;
        nonce[4..].iter_mut().zip(self.sequence.to_be_bytes()).for_each(|(byte, count)| *byte ^= count);
        nonce
    }

    fn tls12_associated_data(&self, kind: u8, len: usize) -> [u8; 8 + HEADER_BYTES] {
        let mut data = [0; 8 + HEADER_BYTES];
        data[..8].copy_from_slice(&self.sequence.to_be_bytes());
        data[8..].copy_from_slice(&header(kind, len));
        data
    }
}

/// The key schedule that rustls keeps after the handshake, which derives the next TLS 1.3 traffic keys.
pub trait KeySchedule {
    fn next_for_sending(&mut self) -> io::Result<Cipher>;
    fn next_for_receiving(&mut self) -> io::Result<Cipher>;
    fn is_client(&self) -> bool;
}

macro_rules! schedule {
    ($data:ty, $is_client:literal) => {
        impl KeySchedule for rustls::kernel::KernelConnection<$data> {
            fn next_for_sending(&mut self) -> io::Result<Cipher> {
                Ok(Cipher::new(self.update_tx_secret().map_err(invalid_data)?, true))
            }

            fn next_for_receiving(&mut self) -> io::Result<Cipher> {
                Ok(Cipher::new(self.update_rx_secret().map_err(invalid_data)?, true))
            }

            fn is_client(&self) -> bool {
                $is_client
            }
        }
    };
}

schedule!(rustls::client::ClientConnectionData, true);
schedule!(rustls::server::ServerConnectionData, false);
