//! Whole requests and responses: the size, the header and the body. Frames are read without their size.

use std::ops::RangeInclusive;

use bytes::Bytes;

use super::{DecodeError, Reader, Wire, Writer};

pub trait Request: Wire {
    const KEY: i16;
    const VERSIONS: RangeInclusive<i16>;
    /// The first version with compact lengths and tagged fields (KIP-482).
    const FIRST_FLEXIBLE: i16;
    /// Whether the response's header ends in tagged fields when its body does.
    const FLEXIBLE_RESPONSE_HEADER: bool = true;
    type Response: Wire;
}

/// The part of a request's header that is the same in every version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestHeader {
    pub api_key: i16,
    pub api_version: i16,
    pub correlation_id: i32,
}

impl RequestHeader {
    const BYTES: usize = 8;

    #[inline]
    pub fn peek(frame: &[u8]) -> Result<Self, DecodeError> {
        let &[k0, k1, v0, v1, correlation_id @ ..] = frame
            .first_chunk::<{ Self::BYTES }>()
            .ok_or(DecodeError::Truncated { needed: Self::BYTES, left: frame.len() })?;
        Ok(Self {
            api_key: i16::from_be_bytes([k0, k1]),
            api_version: i16::from_be_bytes([v0, v1]),
            correlation_id: i32::from_be_bytes(correlation_id),
        })
    }
}

/// The client id in a request's header. It is empty if it is null or malformed.
pub fn client_id(frame: &Bytes) -> Bytes {
    let mut reader = Reader::of_frame(frame, 0, false);
    let length = reader.take(RequestHeader::BYTES).and_then(|_| reader.classic_length::<i16>());
    length.and_then(|length| reader.bytes(length.unwrap_or(0))).unwrap_or_default()
}

/// Bytes after the body are ignored, as Kafka ignores them: some releases of librdkafka send a few.
pub fn decode_request<R: Request>(frame: &Bytes) -> Result<R, DecodeError> {
    let version = RequestHeader::peek(frame)?.api_version;
    let mut reader = reader_for::<R>(frame, version)?;
    reader.take(RequestHeader::BYTES)?;
    let client_id_bytes = reader.classic_length::<i16>()?.unwrap_or(0);
    reader.take(client_id_bytes)?;
    reader.tagged_fields(|_, _| Ok(()))?;
    R::decode(&mut reader)
}

pub fn encode_response<R: Request>(writer: &mut Writer, header: RequestHeader, response: &R::Response) {
    writer.frame(header.api_version, header.api_version >= R::FIRST_FLEXIBLE, |writer| {
        header.correlation_id.encode(writer);
        if writer.is_flexible() && R::FLEXIBLE_RESPONSE_HEADER {
            writer.tagged_fields(|_| {});
        }
        response.encode(writer);
    });
}

pub fn encode_request<R: Request>(
    writer: &mut Writer,
    version: i16,
    correlation_id: i32,
    client_id: &str,
    request: &R,
) {
    writer.frame(version, version >= R::FIRST_FLEXIBLE, |writer| {
        R::KEY.encode(writer);
        version.encode(writer);
        correlation_id.encode(writer);
        // This length is never compact, so that any broker can read the header of any ApiVersions request.
        let client_id = writer.fitting(client_id);
        (client_id.len() as i16).encode(writer);
        writer.put(client_id);
        if writer.is_flexible() {
            writer.tagged_fields(|_| {});
        }
        request.encode(writer);
    });
}

/// Returns the correlation id and the body.
pub fn decode_response<R: Request>(frame: &Bytes, version: i16) -> Result<(i32, R::Response), DecodeError> {
    let mut reader = reader_for::<R>(frame, version)?;
    let correlation_id = i32::decode(&mut reader)?;
    if R::FLEXIBLE_RESPONSE_HEADER {
        reader.tagged_fields(|_, _| Ok(()))?;
    }
    Ok((correlation_id, Wire::decode(&mut reader)?))
}

fn reader_for<R: Request>(frame: &Bytes, version: i16) -> Result<Reader<'_>, DecodeError> {
    if !R::VERSIONS.contains(&version) {
        return Err(DecodeError::Version { key: R::KEY, version });
    }
    Ok(Reader::of_frame(frame, version, version >= R::FIRST_FLEXIBLE))
}
