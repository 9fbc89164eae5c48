//! The codec's trait, and how each type of field is written and read.

use bytes::Bytes;

use super::{DecodeError, Reader, Writer};
use crate::model::{
    BrokerEpoch, BrokerId, LeaderEpoch, NodeId, Offset, PartitionId, ProducerEpoch, ProducerId, Sequence, ShardId,
    Timestamp, TopicName, Uuid,
};

/// A value with an encoding. The writer and the reader know the version.
pub trait Wire: Sized {
    /// The value of a field that is absent and declares no default.
    fn blank() -> Self;
    fn encode(&self, writer: &mut Writer);
    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError>;
    /// Raises the message's `throttle_time_ms`, if it has that field.
    fn throttle(&mut self, _millis: i32) {}
    /// Visits every `error_code` of the message and of its parts.
    fn for_each_error_code(&self, _visit: &mut dyn FnMut(i16)) {}
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Wire for $integer {
            #[inline]
            fn blank() -> Self {
                0
            }

            #[inline]
            fn encode(&self, writer: &mut Writer) {
                writer.put(&self.to_be_bytes());
            }

            #[inline]
            fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
                reader.fixed().map(Self::from_be_bytes)
            }
        }
    )*};
}

integers!(i8, i16, i32, i64, u16, u32, u64);

macro_rules! newtypes {
    ($($newtype:ty),*) => {$(
        impl Wire for $newtype {
            #[inline]
            fn blank() -> Self {
                Self::default()
            }

            #[inline]
            fn encode(&self, writer: &mut Writer) {
                self.0.encode(writer);
            }

            #[inline]
            fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
                Wire::decode(reader).map(Self)
            }
        }
    )*};
}

newtypes!(NodeId, ShardId, Offset, LeaderEpoch, ProducerId, ProducerEpoch, Sequence, Timestamp, Uuid);
newtypes!(BrokerEpoch);

/// Stands before the node and the shard of a broker that no single number identifies.
const NODE_AND_SHARD_FOLLOW: i32 = -2;

/// Only in our own formats. In Kafka's messages a broker is a plain number, which depends on the listener.
impl Wire for BrokerId {
    fn blank() -> Self {
        Self::default()
    }

    fn encode(&self, writer: &mut Writer) {
        let number = self.default_number().unwrap_or(self.node.0);
        if number != NODE_AND_SHARD_FOLLOW && Self::numbered(number) == *self {
            return number.encode(writer);
        }
        NODE_AND_SHARD_FOLLOW.encode(writer);
        self.node.encode(writer);
        self.shard.encode(writer);
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(match i32::decode(reader)? {
            NODE_AND_SHARD_FOLLOW => NodeId::decode(reader)?.broker(ShardId::decode(reader)?),
            number => Self::numbered(number),
        })
    }
}

impl<const N: usize> Wire for [u8; N] {
    #[inline]
    fn blank() -> Self {
        [0; N]
    }

    #[inline]
    fn encode(&self, writer: &mut Writer) {
        writer.put(self);
    }

    #[inline]
    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        reader.fixed()
    }
}

impl Wire for f64 {
    fn blank() -> Self {
        0.0
    }

    fn encode(&self, writer: &mut Writer) {
        self.to_bits().encode(writer);
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        u64::decode(reader).map(Self::from_bits)
    }
}

impl Wire for bool {
    #[inline]
    fn blank() -> Self {
        false
    }

    #[inline]
    fn encode(&self, writer: &mut Writer) {
        i8::from(*self).encode(writer);
    }

    #[inline]
    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(i8::decode(reader)? != 0)
    }
}

/// Implements a type that starts with its length, and its `Option`, which is null when the length says so.
macro_rules! with_length {
    (impl$(<$element:ident>)? for $type:ty, $length:ty, $encode:path, $decode:path) => {
        impl$(<$element: Wire>)? Wire for $type {
            #[inline]
            fn blank() -> Self {
                Self::new()
            }

            #[inline]
            fn encode(&self, writer: &mut Writer) {
                $encode(self, writer);
            }

            #[inline]
            fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
                let length = reader.length::<$length>()?.ok_or(DecodeError::Null)?;
                $decode(reader, length)
            }

            $(fn for_each_error_code(&self, visit: &mut dyn FnMut(i16)) {
                self.iter().for_each(|element| $element::for_each_error_code(element, visit));
            })?
        }

        impl$(<$element: Wire>)? Wire for Option<$type> {
            #[inline]
            fn blank() -> Self {
                None
            }

            #[inline]
            fn encode(&self, writer: &mut Writer) {
                match self {
                    Some(value) => value.encode(writer),
                    None => writer.length::<$length>(None),
                }
            }

            #[inline]
            fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
                reader.length::<$length>()?.map(|length| $decode(reader, length)).transpose()
            }
        }
    };
}

with_length!(impl for String, i16, encode_string, Reader::string);
with_length!(impl for Bytes, i32, encode_bytes, Reader::bytes);
with_length!(impl<T> for Vec<T>, i32, encode_array, Reader::array);

#[inline]
fn encode_string(text: &str, writer: &mut Writer) {
    let bytes = writer.fitting(text);
    writer.length::<i16>(Some(bytes.len()));
    writer.put(bytes);
}

#[inline]
fn encode_bytes(bytes: &[u8], writer: &mut Writer) {
    writer.length::<i32>(Some(bytes.len()));
    writer.put(bytes);
}

#[inline]
fn encode_array<T: Wire>(elements: &[T], writer: &mut Writer) {
    writer.length::<i32>(Some(elements.len()));
    for element in elements {
        element.encode(writer);
    }
}

impl Wire for TopicName {
    /// A topic name cannot be empty, so this is a placeholder.
    fn blank() -> Self {
        "_".parse().expect("an underscore is a valid name")
    }

    fn encode(&self, writer: &mut Writer) {
        encode_string(self.as_str(), writer);
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(String::decode(reader)?.parse()?)
    }
}

impl Wire for PartitionId {
    fn blank() -> Self {
        Self::default()
    }

    fn encode(&self, writer: &mut Writer) {
        self.topic.encode(writer);
        self.index.encode(writer);
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(Self { topic: Wire::decode(reader)?, index: Wire::decode(reader)? })
    }
}
