//! The floor: a server that only receives requests, checksums them, writes them with direct I/O, and responds.
//!
//! Each connection has a thread and a file. All the requests that have arrived share one write.

use std::fs::File;
use std::hint::black_box;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::thread;

use anyhow::{Result, ensure};
use nix::fcntl::{FallocateFlags, fallocate};
use ringmill::internal::tuning::direct::{self, AlignedBuffer};
use ringmill::internal::{BLOCK, crc32c};

/// It holds the largest request of a load.
const BUFFER_BYTES: usize = 4 << 20;
/// Writes wrap around in a file of this size, so after the first pass they overwrite allocated blocks, which is
/// fastest.
const FILE_BYTES: u64 = 16 << 20;
/// The size, the API key and the version come before it.
const CORRELATION_ID: std::ops::Range<usize> = 8..12;

/// Runs until the process exits.
pub fn serve(address: SocketAddr, dir: &Path, syncs: bool) -> Result<()> {
    for stream in TcpListener::bind(address)?.incoming() {
        let (stream, file) = (stream?, direct::create_unlinked(dir)?);
        stream.set_nodelay(true)?;
        fallocate(&file, FallocateFlags::empty(), 0, FILE_BYTES as i64)?;
        thread::spawn(move || {
            serve_connection(&stream, &stream, &file, syncs).inspect_err(|error| eprintln!("{error:#}"))
        });
    }
    Ok(())
}

fn serve_connection(mut requests: impl Read, mut replies: impl Write, file: &File, syncs: bool) -> Result<()> {
    let (mut buffer, mut filled, mut position) = (AlignedBuffer::random(BUFFER_BYTES), 0, 0);
    let mut answers = Vec::new();
    while let count @ 1.. = requests.read(&mut buffer[filled..])? {
        filled += count;
        let mut whole = 0;
        while let Some(frame) = first_frame(&buffer[whole..filled])? {
            black_box(crc32c(frame));
            answers.extend_from_slice(&4_u32.to_be_bytes());
            answers.extend_from_slice(&frame[CORRELATION_ID]);
            whole += frame.len();
        }
        if whole == 0 {
            continue;
        }
        let blocks = &buffer[..whole.next_multiple_of(BLOCK)];
        position = if position + blocks.len() as u64 > FILE_BYTES { 0 } else { position };
        file.write_all_at(blocks, position)?;
        position += blocks.len() as u64;
        if syncs {
            file.sync_data()?;
        }
        replies.write_all(&answers)?;
        answers.clear();
        buffer.copy_within(whole..filled, 0);
        filled -= whole;
    }
    Ok(())
}

fn first_frame(bytes: &[u8]) -> Result<Option<&[u8]>> {
    let Some(&size) = bytes.first_chunk() else { return Ok(None) };
    let length = 4 + u32::from_be_bytes(size) as usize;
    ensure!((CORRELATION_ID.end..=BUFFER_BYTES).contains(&length), "a request announces {length} bytes");
    Ok(bytes.get(..length))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_written_and_answered_only_once_it_is_whole() {
        let frame = |id: u8| [0, 0, 0, 9, 0, 0, 0, 13, 0, 0, 0, id, b'x'];
        let (sent, file, mut replies) =
            ([frame(1), frame(2), frame(3)].concat(), tempfile::tempfile().unwrap(), vec![]);
        serve_connection(sent[..20].chain(&sent[20..30]), &mut replies, &file, true).unwrap();
        assert_eq!(replies, [0, 0, 0, 4, 0, 0, 0, 1, 0, 0, 0, 4, 0, 0, 0, 2]);
        let mut second = [0; 13];
        file.read_exact_at(&mut second, BLOCK as u64).unwrap();
        assert_eq!(second, frame(2));
    }
}
