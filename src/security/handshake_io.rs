//! Reads and writes the small frames of a handshake. Nothing is read ahead, so the socket can be handed over after any
//! frame.

use std::future::poll_fn;
use std::io::{self, IoSlice};

use bytes::Bytes;

use crate::host::{Socket, yield_now};
use crate::protocol::wire::Writer;

/// The error is [`io::ErrorKind::InvalidData`] if the frame is larger than `limit`.
pub async fn receive(socket: &mut dyn Socket, limit: usize) -> io::Result<Bytes> {
    let mut size = [0; 4];
    fill(socket, &mut size).await?;
    let announced = u32::from_be_bytes(size) as usize;
    if announced > limit {
        let problem = match size {
            [0x15 | 0x16, 3, ..] => "the other end speaks TLS, and this one does not".into(),
            _ => format!("a frame announces {announced} bytes, and the limit before authentication is {limit}"),
        };
        return Err(io::Error::new(io::ErrorKind::InvalidData, problem));
    }
    let mut frame = vec![0; announced];
    fill(socket, &mut frame).await?;
    Ok(frame.into())
}

async fn fill(socket: &mut dyn Socket, mut rest: &mut [u8]) -> io::Result<()> {
    while !rest.is_empty() {
        match poll_fn(|cx| socket.poll_read(cx, rest)).await? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            read => rest = &mut rest[read..],
        }
        if !rest.is_empty() {
            yield_now().await;
        }
    }
    Ok(())
}

pub async fn send(socket: &mut dyn Socket, frame: Writer) -> io::Result<()> {
    write(socket, &frame.finish().0).await
}

pub async fn write(socket: &mut dyn Socket, mut rest: &[u8]) -> io::Result<()> {
    while !rest.is_empty() {
        rest = &rest[poll_fn(|cx| socket.poll_write(cx, &[IoSlice::new(rest)])).await?..];
    }
    Ok(())
}
