//! The node's log. A dedicated thread writes it, so a stalled terminal or journald blocks no shard.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{OnceLock, RwLock};
use std::thread;
use std::time::{Duration, Instant};

use tracing::{Level, Metadata};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::config::{LogLevel, LogLevels};

/// The most lines that can be queued. Further lines are dropped, and counted.
const LINES_MAX: u64 = 1024;
/// How long writing the last lines may delay the process's exit.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    /// One JSON object per line
    Json,
}

static LINES: OnceLock<SyncSender<Vec<u8>>> = OnceLock::new();
/// `tracing` caches the result for each place that logs, so a place that is off costs one atomic load.
static LEVELS: RwLock<LogLevels> = RwLock::new(LogLevels::DEFAULT);
static UNWRITTEN: AtomicU64 = AtomicU64::new(0);
static DROPPED: AtomicU64 = AtomicU64::new(0);

/// The writer that `tracing` calls, once for each whole line.
struct Queue;

impl Write for Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        UNWRITTEN.fetch_add(1, Ordering::SeqCst);
        if LINES.get().is_none_or(|lines| lines.try_send(one_line(line)).is_err()) {
            UNWRITTEN.fetch_sub(1, Ordering::SeqCst);
            DROPPED.fetch_add(1, Ordering::Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Escapes control characters, so that a client-chosen name cannot forge a log line. JSON output contains none.
fn one_line(line: &[u8]) -> Vec<u8> {
    let mut escaped = Vec::with_capacity(line.len());
    for &byte in line.strip_suffix(b"\n").unwrap_or(line) {
        if byte < b' ' { escaped.extend(byte.escape_ascii()) } else { escaped.push(byte) }
    }
    escaped.push(b'\n');
    escaped
}

/// Every child of a systemd unit inherits `JOURNAL_STREAM`, wherever its output goes, so it is compared with stderr.
fn goes_to_journal() -> bool {
    let stream = nix::sys::stat::fstat(io::stderr()).map(|stat| format!("{}:{}", stat.st_dev, stat.st_ino));
    stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
}

/// The thread inherits the caller's blocked signals.
pub fn start_log(format: LogFormat) {
    let (sender, lines) = mpsc::sync_channel(LINES_MAX as usize);
    LINES.set(sender).expect("a process has one log");
    thread::Builder::new().name("log".into()).spawn(|| write_out(lines)).expect("a process can start a few threads");
    let builder = tracing_subscriber::fmt().with_writer(|| Queue).with_target(false).log_internal_errors(false);
    let (builder, filter) = (builder.with_max_level(Level::TRACE), filter_fn(is_enabled));
    match format {
        LogFormat::Json => builder.json().flatten_event(true).finish().with(filter).init(),
        // systemd's journal adds the time itself.
        LogFormat::Text if goes_to_journal() => builder.without_time().finish().with(filter).init(),
        LogFormat::Text => builder.finish().with(filter).init(),
    }
}

pub fn set_log_levels(levels: LogLevels) {
    *LEVELS.write().expect("a panic aborts") = levels;
    tracing::callsite::rebuild_interest_cache();
}

/// The reason why a node stops is an error, so errors are always logged. Other crates log nothing below INFO.
fn is_enabled(event: &Metadata<'_>) -> bool {
    let level = match *event.level() {
        Level::ERROR => return true,
        Level::WARN => LogLevel::Warn,
        Level::INFO => LogLevel::Info,
        _ if !event.target().starts_with(env!("CARGO_CRATE_NAME")) => return false,
        Level::DEBUG => LogLevel::Debug,
        Level::TRACE => LogLevel::Trace,
    };
    level <= LEVELS.read().expect("a panic aborts").of(event.target())
}

fn write_out(lines: Receiver<Vec<u8>>) {
    for line in lines {
        _ = io::stderr().write_all(&line);
        if UNWRITTEN.load(Ordering::SeqCst) < LINES_MAX / 2
            && let count @ 1.. = DROPPED.swap(0, Ordering::Relaxed)
        {
            tracing::warn!("{count} lines of this log were dropped, because it was read too slowly");
        }
        UNWRITTEN.fetch_sub(1, Ordering::SeqCst);
    }
}

/// Waits briefly for queued lines to be written. Call it before the process exits.
pub fn flush_log() {
    let began = Instant::now();
    while UNWRITTEN.load(Ordering::SeqCst) > 0 && began.elapsed() < FLUSH_TIMEOUT {
        thread::sleep(Duration::from_micros(100));
    }
}

#[test]
fn a_name_cannot_forge_a_line() {
    assert_eq!(one_line("the group é\n<2>ERROR\r\n".as_bytes()), "the group é\\n<2>ERROR\\r\n".as_bytes());
}
