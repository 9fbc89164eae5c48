//! The messages of consumer groups, and the values that they carry or that are stored in `__consumer_offsets`.

pub mod consumer_group_describe;
pub mod consumer_group_heartbeat;
pub mod consumer_protocol;
pub mod delete_groups;
pub mod describe_groups;
pub mod heartbeat;
pub mod join_group;
pub mod leave_group;
pub mod list_groups;
pub mod offset_commit;
pub mod offset_delete;
pub mod offset_fetch;
pub mod records;
pub mod streams_group_describe;
pub mod streams_group_heartbeat;
pub mod streams_records;
pub mod sync_group;

use bytes::Bytes;

use super::{DecodeError, Reader, Wire, Writer};

/// A value that is prefixed with its version, outside any frame.
pub trait Versioned: Wire {
    const FIRST_FLEXIBLE: i16 = i16::MAX;

    fn to_versioned(&self, version: i16) -> Vec<u8> {
        let mut writer = Writer::default();
        writer.frame(version, version >= Self::FIRST_FLEXIBLE, |writer| {
            version.encode(writer);
            self.encode(writer);
        });
        writer.finish().0.split_off(size_of::<i32>())
    }

    /// A version that is newer than ours only adds fields at the end, and those are ignored.
    fn from_versioned(bytes: &Bytes) -> Result<Self, DecodeError> {
        Self::decode(&mut after_version::<Self>(bytes)?)
    }

    /// For a record that we have logged ourselves, which must load however large it is.
    fn from_logged(bytes: &Bytes) -> Result<Self, DecodeError> {
        Self::decode(&mut after_version::<Self>(bytes)?.without_allowance())
    }
}

/// Implements [`Versioned`] for values, each with its first flexible version.
macro_rules! flexible_from {
    ($($value:ty: $version:literal,)*) => {$(
        impl Versioned for $value {
            const FIRST_FLEXIBLE: i16 = $version;
        }
    )*};
}

use flexible_from;

fn after_version<T: Versioned>(bytes: &Bytes) -> Result<Reader<'_>, DecodeError> {
    let version = version_of(bytes)?;
    let mut reader = Reader::of_frame(bytes, version, version >= T::FIRST_FLEXIBLE);
    reader.take(size_of::<i16>())?;
    Ok(reader)
}

pub fn version_of(bytes: &[u8]) -> Result<i16, DecodeError> {
    i16::decode(&mut Reader::of_stored(bytes, 0))
}
