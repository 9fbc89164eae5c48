//! Retries disk operations after EINTR, EAGAIN or a short transfer.

use std::io::{self, ErrorKind, IoSlice};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{BLOCK, File, Host, LocalFuture, RawFile, Slice};

/// After this many consecutive attempts without progress, which take about 10 s, the operation fails with the last
/// error.
const ATTEMPTS_MAX: u32 = 110;
/// The first retry is immediate. The backoff before each later one doubles from the minimum to the maximum.
const BACKOFF_MIN: Duration = Duration::from_micros(100);
const BACKOFF_MAX: Duration = Duration::from_millis(100);

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock)
}

/// Repeats `attempt` after EINTR and EAGAIN.
pub(super) async fn retry<T, F>(host: &Host, attempt: impl Fn() -> F) -> io::Result<T>
where
    F: Future<Output = io::Result<T>>,
{
    retry_if(host, is_transient, attempt).await
}

pub(super) async fn retry_if<T, F>(
    host: &Host,
    is_retried: fn(&io::Error) -> bool,
    attempt: impl Fn() -> F,
) -> io::Result<T>
where
    F: Future<Output = io::Result<T>>,
{
    let mut backoff = Duration::ZERO;
    for _ in 1..ATTEMPTS_MAX {
        match attempt().await {
            Err(error) if is_retried(&error) => host.sleep(backoff).await,
            result => return result,
        }
        backoff = (2 * backoff).clamp(BACKOFF_MIN, BACKOFF_MAX);
    }
    attempt().await
}

/// Direct I/O can resume only at the start of a block, so a transfer counts up to its last whole block.
fn whole_blocks(transferred: usize) -> io::Result<usize> {
    match transferred - transferred % BLOCK {
        0 => Err(io::Error::new(ErrorKind::WouldBlock, "the disk transfers less than one block at a time")),
        bytes => Ok(bytes),
    }
}

/// A file whose reads and writes are never short.
pub(super) struct RetryingFile {
    host: Host,
    raw: Box<dyn RawFile>,
    path: PathBuf,
}

impl RetryingFile {
    pub fn new(host: &Host, raw: Box<dyn RawFile>, path: &Path) -> Self {
        Self { host: host.clone(), raw, path: path.to_owned() }
    }

    async fn change<T, F: Future<Output = io::Result<T>>>(&self, attempt: impl Fn() -> F) -> io::Result<T> {
        self.host.check_online(&self.path)?;
        retry(&self.host, attempt).await
    }

    /// Reads at least one block, or up to the end of the file. Also returns whether the read is complete.
    async fn read_some(&self, at: u64, len: usize) -> io::Result<(Slice, bool)> {
        retry(&self.host, || async {
            let part = self.raw.read(at, len).await?;
            if part.len() == len || at + part.len() as u64 >= self.raw.size()? {
                return Ok((part, true));
            }
            Ok((part.slice(0..whole_blocks(part.len())?), false))
        })
        .await
    }

    /// Writes at least one block, and returns how many bytes need not be written again.
    async fn write_some(&self, at: u64, whole: &Slice) -> io::Result<usize> {
        self.change(|| async {
            let written = self.raw.write(at, whole.clone()).await?;
            if written == whole.len() { Ok(written) } else { whole_blocks(written) }
        })
        .await
    }
}

impl File for RetryingFile {
    fn read(&self, at: u64, len: usize) -> LocalFuture<'_, io::Result<Slice>> {
        Box::pin(async move {
            let (mut part, mut is_last) = self.read_some(at, len).await?;
            if is_last {
                return Ok(part);
            }
            let (mut joined, mut filled) = (self.host.allocate(len), 0);
            loop {
                joined[filled..][..part.len()].copy_from_slice(&part);
                filled += part.len();
                if is_last {
                    return Ok(joined.freeze().slice(0..filled));
                }
                (part, is_last) = self.read_some(at + filled as u64, len - filled).await?;
            }
        })
    }

    fn write(&self, mut at: u64, mut whole: Slice) -> LocalFuture<'_, io::Result<()>> {
        Box::pin(async move {
            loop {
                let written = self.write_some(at, &whole).await?;
                if written == whole.len() {
                    return Ok(());
                }
                let mut rest = self.host.allocate(whole.len() - written);
                rest.copy_from_slice(&whole[written..]);
                (at, whole) = (at + written as u64, rest.freeze());
            }
        })
    }

    fn write_buffered(&self, at: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        self.host.check_online(&self.path)?;
        self.raw.write_buffered(at, parts)
    }

    fn fsync(&self) -> LocalFuture<'_, io::Result<()>> {
        Box::pin(self.change(|| self.raw.fsync()))
    }

    fn fallocate(&self, len: u64) -> LocalFuture<'_, io::Result<()>> {
        Box::pin(self.change(move || async move {
            let size = self.raw.size()?;
            if size < len { self.raw.fallocate(size..len).await } else { Ok(()) }
        }))
    }

    fn truncate(&self, len: u64) -> LocalFuture<'_, io::Result<()>> {
        Box::pin(self.change(move || self.raw.truncate(len)))
    }

    fn link_count(&self) -> io::Result<u64> {
        self.raw.link_count()
    }

    fn is_open_elsewhere(&self) -> bool {
        self.raw.is_open_elsewhere()
    }
}
