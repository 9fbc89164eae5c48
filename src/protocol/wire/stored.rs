//! Our own files in the wire's flexible encoding, sealed with their kind, their version and a checksum.
//!
//! | bytes | content |
//! |---|---|
//! | 4 | the magic, which names the kind of file |
//! | 2 | the version |
//! | 4 | the length of the body |
//! | 4 | CRC-32 (IEEE) of the ten bytes above and the body |
//! | | the body |

use zerocopy::big_endian::{I16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{DecodeError, Reader, Wire, Writer};
use crate::protocol::checksum;

pub trait Stored: Wire {
    const MAGIC: [u8; 4];
    /// The version that is written. Earlier ones are read, down to [`Self::VERSION_MIN`].
    const VERSION: i16;
    /// No release has written an earlier version.
    const VERSION_MIN: i16 = 0;

    /// Whether the values are ones that we could have written. A checksum does not detect a file produced by a tool or
    /// a bug.
    fn is_valid(&self) -> bool {
        true
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoredError {
    #[error("it has {found} bytes and needs {needed}")]
    Truncated { needed: usize, found: usize },
    #[error("it starts with \"{}\" and not with \"{}\"", .found.escape_ascii(), .expected.escape_ascii())]
    Magic { expected: [u8; 4], found: [u8; 4] },
    #[error("its checksum does not match")]
    Checksum,
    #[error("its checksum matches, but {0}")]
    Malformed(#[from] DecodeError),
    #[error("its checksum matches, but its values are impossible")]
    Invalid,
    /// The file is intact, so it must be neither repaired nor replaced.
    #[error("a newer ringmill wrote it in format {found}, and this one reads up to format {supported}")]
    Newer { found: i16, supported: i16 },
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Seal {
    magic: [u8; 4],
    version: I16,
    body_bytes: U32,
    checksum: U32,
}

impl Seal {
    fn checksum_with(&self, body: &[u8]) -> u32 {
        checksum::crc32_append(checksum::crc32(&self.as_bytes()[..std::mem::offset_of!(Self, checksum)]), body)
    }
}

pub fn seal<T: Stored>(value: &T) -> Vec<u8> {
    debug_assert!(value.is_valid(), "{} would not be read again", T::MAGIC.escape_ascii());
    let mut bytes = append(vec![0; size_of::<Seal>()], value, T::VERSION);
    let (seal, body) = Seal::mut_from_prefix(&mut bytes).expect("the bytes start with room for the seal");
    seal.magic = T::MAGIC;
    seal.version.set(T::VERSION);
    seal.body_bytes.set(body.len().try_into().expect("a stored value is smaller than 4 GiB"));
    seal.checksum = seal.checksum_with(body).into();
    bytes
}

/// Bytes after the sealed value are ignored, because direct I/O pads a file to whole blocks.
fn unseal(bytes: &[u8], magic: Option<[u8; 4]>) -> Result<(i16, &[u8]), StoredError> {
    let truncated = |body_bytes| StoredError::Truncated { needed: size_of::<Seal>() + body_bytes, found: bytes.len() };
    let (seal, rest) = Seal::ref_from_prefix(bytes).map_err(|_| truncated(0))?;
    if let Some(expected) = magic.filter(|&magic| magic != seal.magic) {
        return Err(StoredError::Magic { expected, found: seal.magic });
    }
    let body_bytes = seal.body_bytes.get() as usize;
    let body = rest.get(..body_bytes).ok_or(truncated(body_bytes))?;
    if seal.checksum == seal.checksum_with(body) { Ok((seal.version.get(), body)) } else { Err(StoredError::Checksum) }
}

/// Verifies the checksum of a sealed value of any kind.
pub fn check(bytes: &[u8]) -> Result<(), StoredError> {
    unseal(bytes, None).map(drop)
}

pub fn open<T: Stored>(bytes: &[u8]) -> Result<T, StoredError> {
    let (version, body) = unseal(bytes, Some(T::MAGIC))?;
    match version {
        found if found > T::VERSION => Err(StoredError::Newer { found, supported: T::VERSION }),
        found if found < T::VERSION_MIN => Err(StoredError::Invalid),
        version => Some(from_bytes(body, version)?).filter(T::is_valid).ok_or(StoredError::Invalid),
    }
}

/// The bare encoding, for a value inside something that has a version and a checksum of its own.
pub fn to_bytes<T: Wire>(value: &T, version: i16) -> Vec<u8> {
    append(Vec::new(), value, version)
}

pub fn from_bytes<T: Wire>(bytes: &[u8], version: i16) -> Result<T, DecodeError> {
    T::decode(&mut Reader::of_stored(bytes, version))
}

fn append(bytes: Vec<u8>, value: &impl Wire, version: i16) -> Vec<u8> {
    let mut writer = Writer::of_stored(bytes, version);
    value.encode(&mut writer);
    writer.finish().0
}
