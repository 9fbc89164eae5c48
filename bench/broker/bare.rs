//! The floor: a server that only receives requests, writes them to a file, and responds.
//!
//! All the requests that one read returns share a write.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::{fmt, thread};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use ringmill::internal::BLOCK;
use ringmill::internal::tuning::direct::{self, AlignedBuffer};

/// It holds the largest request of a load.
const BUFFER_BYTES: usize = 4 << 20;
/// Writes wrap around in a file of this size, so they overwrite allocated blocks or resident pages, which is fastest.
const FILE_BYTES: u64 = 16 << 20;
/// ringmill writes batches of this size with direct I/O before it acknowledges them.
const DIRECT_BATCH_BYTES: usize = 32 << 10;
/// The size, the API key and the version come before it.
const CORRELATION_ID: std::ops::Range<usize> = 8..12;
/// The listener's epoll token. A connection's is its index.
const LISTENER: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum WriteMode {
    PageCache,
    Direct,
    /// Direct, and followed by an fsync.
    Synced,
}

impl WriteMode {
    pub fn of(synced: bool, batch_bytes: usize) -> Self {
        match batch_bytes {
            _ if synced => Self::Synced,
            ..DIRECT_BATCH_BYTES => Self::PageCache,
            _ => Self::Direct,
        }
    }
}

impl fmt::Display for WriteMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("no variant is skipped").get_name())
    }
}

/// Runs until the process exits.
pub fn serve(address: SocketAddr, dir: &Path, mode: WriteMode) -> Result<()> {
    let listener = TcpListener::bind(address)?;
    if mode == WriteMode::PageCache {
        return serve_with_epoll(&listener, Log::create(dir, mode)?);
    }
    // A direct write blocks, so each connection has a thread and a file, which keeps several writes in flight.
    loop {
        let (mut connection, mut log) = (accept(&listener)?, Log::create(dir, mode)?);
        thread::spawn(move || while is_open(connection.serve(&mut log)) {});
    }
}

fn serve_with_epoll(listener: &TcpListener, mut log: Log) -> Result<()> {
    let (epoll, mut events) = (Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?, [EpollEvent::empty(); 64]);
    let mut connections = Vec::<Option<Connection<TcpStream>>>::new();
    epoll.add(listener, EpollEvent::new(EpollFlags::EPOLLIN, LISTENER))?;
    loop {
        let ready = match epoll.wait(&mut events, EpollTimeout::NONE) {
            Err(Errno::EINTR) => continue,
            ready => ready?,
        };
        for token in events[..ready].iter().map(EpollEvent::data) {
            if token == LISTENER {
                let connection = accept(listener)?;
                epoll.add(&connection.stream, EpollEvent::new(EpollFlags::EPOLLIN, connections.len() as u64))?;
                connections.push(Some(connection));
            } else {
                connections[token as usize].take_if(|connection| !is_open(connection.serve(&mut log)));
            }
        }
    }
}

fn accept(listener: &TcpListener) -> Result<Connection<TcpStream>> {
    let (stream, _) = listener.accept()?;
    stream.set_nodelay(true)?;
    Ok(Connection::new(stream))
}

/// An error closes only its own connection.
fn is_open(served: Result<bool>) -> bool {
    served.inspect_err(|error| eprintln!("{error:#}")).unwrap_or(false)
}

struct Log {
    file: File,
    mode: WriteMode,
    position: u64,
}

impl Log {
    fn create(dir: &Path, mode: WriteMode) -> Result<Self> {
        let is_cached = mode == WriteMode::PageCache;
        let mut file = if is_cached { tempfile::tempfile_in(dir) } else { direct::create_unlinked(dir) }?;
        fallocate(&file, FallocateFlags::empty(), 0, FILE_BYTES as i64)?;
        if is_cached {
            // Longer writes would create large folios, into which a short write is slower.
            (0..FILE_BYTES).step_by(BLOCK).try_for_each(|_| file.write_all(&[0; BLOCK]))?;
        }
        Ok(Self { file, mode, position: 0 })
    }

    /// Writes the first `len` bytes of `buffer`, or the whole blocks that hold them.
    fn append(&mut self, buffer: &[u8], len: usize) -> Result<()> {
        let len = if self.mode == WriteMode::PageCache { len } else { len.next_multiple_of(BLOCK) };
        let position = if self.position + len as u64 > FILE_BYTES { 0 } else { self.position };
        self.file.write_all_at(&buffer[..len], position)?;
        self.position = position + len as u64;
        if self.mode == WriteMode::Synced {
            self.file.sync_data()?;
        }
        Ok(())
    }
}

struct Connection<S> {
    stream: S,
    buffer: AlignedBuffer,
    filled: usize,
    responses: Vec<u8>,
}

impl<S: Read + Write> Connection<S> {
    fn new(stream: S) -> Self {
        Self { stream, buffer: AlignedBuffer::random(BUFFER_BYTES), filled: 0, responses: Vec::new() }
    }

    /// Reads once, and writes and answers the requests that are whole. Returns whether the connection is still open.
    fn serve(&mut self, log: &mut Log) -> Result<bool> {
        let (count, mut whole) = (self.stream.read(&mut self.buffer[self.filled..])?, 0);
        self.filled += count;
        while let Some(frame) = first_frame(&self.buffer[whole..self.filled])? {
            self.responses.extend_from_slice(&4_u32.to_be_bytes());
            self.responses.extend_from_slice(&frame[CORRELATION_ID]);
            whole += frame.len();
        }
        if whole > 0 {
            log.append(&self.buffer, whole)?;
            self.stream.write_all(&self.responses)?;
            self.responses.clear();
            self.buffer.copy_within(whole..self.filled, 0);
            self.filled -= whole;
        }
        Ok(count > 0)
    }
}

fn first_frame(bytes: &[u8]) -> Result<Option<&[u8]>> {
    let Some(&size) = bytes.first_chunk() else { return Ok(None) };
    let length = 4 + u32::from_be_bytes(size) as usize;
    ensure!((CORRELATION_ID.end..=BUFFER_BYTES).contains(&length), "a request announces {length} bytes");
    Ok(bytes.get(..length))
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn a_request_is_written_and_answered_only_once_it_is_whole() {
        let frame = |id: u8| [0, 0, 0, 9, 0, 0, 0, 13, 0, 0, 0, id, b'x'];
        let sent = [frame(1), frame(2), frame(3)].concat();
        for (mode, second_at) in [(WriteMode::PageCache, 13), (WriteMode::Synced, BLOCK as u64)] {
            let (mut client, server) = UnixStream::pair().unwrap();
            let mut log = Log { file: tempfile::tempfile().unwrap(), mode, position: 0 };
            let mut connection = Connection::new(server);
            for part in [&sent[..20], &sent[20..30]] {
                client.write_all(part).unwrap();
                assert!(connection.serve(&mut log).unwrap());
            }
            drop(connection);
            let (mut responses, mut second) = (Vec::new(), [0; 13]);
            client.read_to_end(&mut responses).unwrap();
            log.file.read_exact_at(&mut second, second_at).unwrap();
            assert_eq!((&responses[..], second), (&[0, 0, 0, 4, 0, 0, 0, 1, 0, 0, 0, 4, 0, 0, 0, 2][..], frame(2)));
        }
    }
}
