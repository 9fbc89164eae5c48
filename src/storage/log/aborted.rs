//! A log's aborted transactions: lookups, and writing, loading, rebuilding and deleting their pages.

use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use super::segment_reader::spawn_load;
use super::state::{DirState, LogState};
use super::{Log, report};
use crate::host::yield_now;
use crate::model::{Map, Offset};
use crate::protocol::record::{self, Marker};
use crate::protocol::wire::stored;
use crate::storage::aborted_index::{AbortedTxn, AbortedTxnPage, PageSpan};
use crate::storage::cache::{EvictionClass, Load};
use crate::storage::{ReadCursor, ReadError, begin_transfer, layout};

/// The backoff after a page could not be written. The page stays in memory meanwhile.
const RETRY_BACKOFF: Duration = Duration::from_secs(10);
/// The maximum number of aborted transactions that one compaction handles, in pages.
const COMPACTED_PAGES_MAX: usize = 64;
/// The read size for rebuilding a page from the log.
const REBUILD_STEP_BYTES: usize = 1 << 20;

/// Transactions with markers below this offset have no records left, so compaction may remove those markers.
fn listed_from(state: &LogState) -> Offset {
    state.segments.start().max(state.cleanup.clean_below)
}

fn can_write_page(state: &LogState, length: usize) -> bool {
    state.aborted.index().has_page(length, state.tail.written())
        && state.lifecycle.dir() == DirState::Ready
        && state.is_stable()
}

pub fn push(log: &Rc<Log>, aborted: AbortedTxn) {
    let mut state = log.state_mut();
    state.aborted.push(aborted);
    if can_write_page(&state, log.resources().limits.aborts_per_page) && state.aborted.begin_paging() {
        log.host().spawn(page_out(log.clone()));
    }
}

async fn page_out(log: Rc<Log>) {
    if let Err(error) = write_pages(&log).await {
        tracing::warn!("cannot keep a page of aborted transactions, which stays in memory for now: {error}");
        log.host().sleep(RETRY_BACKOFF).await;
    }
    log.state_mut().aborted.end_paging();
}

pub async fn write_pages(log: &Log) -> io::Result<()> {
    let length = log.resources().limits.aborts_per_page;
    let _maintenance = log.locks.maintenance.lock().await;
    while can_write_page(&log.state(), length) {
        let page = log.state().aborted.index().next_page(log.id, length);
        write_page(log, &page).await?;
        log.state_mut().aborted.on_paged(&page);
    }
    Ok(())
}

/// The caller holds the maintenance lock.
async fn write_page(log: &Log, page: &AbortedTxnPage) -> io::Result<()> {
    log.host().replace_file(&layout::aborts(log.dir(), page.span.first_marker), stored::seal(page)).await
}

/// Drops the transactions that retention or compaction has removed, and deletes their pages.
pub async fn prune(log: &Log) -> io::Result<()> {
    let _maintenance = log.locks.maintenance.lock().await;
    {
        let mut state = log.state_mut();
        let start = listed_from(&state);
        state.aborted.prune(start);
        if !state.is_stable() || !state.aborted.take_stray_pages() {
            return Ok(());
        }
    }
    remove_stray_pages(log).await.inspect_err(|_| log.state_mut().aborted.suspect_stray_pages())
}

async fn remove_stray_pages(log: &Log) -> io::Result<()> {
    let entries = log.dir.list_if_present().await?.unwrap_or_default();
    for first in entries.iter().filter_map(|entry| layout::aborts_first(&entry.name)) {
        if log.state().aborted.index().find_page(first).is_none() {
            log.dir.remove_if_present(&layout::aborts(log.dir(), first)).await?;
        }
    }
    Ok(())
}

pub async fn read(
    log: &Rc<Log>,
    begin: impl Fn() -> ReadCursor,
    aborted: &mut Vec<AbortedTxn>,
) -> Result<ReadCursor, ReadError> {
    loop {
        let mut cursor = begin();
        let (from, truncations, listed) = (cursor.next, log.state().versions.truncations(), listed_from(&log.state()));
        exclude_uncertain(&log.state(), &mut cursor).map_err(|cause| report::corrupt_log(log, cause))?;
        log.read(&mut cursor).await?;
        aborted.clear();
        let mut found = Ok(());
        if cursor.bytes > 0 {
            found = visit(log, from.max(listed)..cursor.next, |it| aborted.push(it)).await;
        }
        if log.state().versions.truncations() != truncations {
            aborted.clear();
            return Ok(ReadCursor::new(from, from, 0, false));
        }
        // Otherwise retry: the index may have dropped transactions whose records were read just before their removal.
        if listed_from(&log.state()) == listed {
            return found.map(|()| cursor);
        }
    }
}

/// Keeps a `read_committed` read away from transactions whose result is unknown.
fn exclude_uncertain(state: &LogState, cursor: &mut ReadCursor) -> Result<(), String> {
    for uncertain in state.uncertain_txns() {
        if uncertain.contains(&cursor.next) {
            return Err(format!("corruption hides whether the records at offset {} were aborted", cursor.next));
        }
        if cursor.next < uncertain.start {
            cursor.below = cursor.below.min(uncertain.start);
        }
    }
    Ok(())
}

/// The aborted transactions with records below `limit`. Lowers the limit if there are too many.
pub async fn earliest(log: &Rc<Log>, mut limit: Offset) -> Result<(Vec<AbortedTxn>, Offset), ReadError> {
    let (max_count, mut found) = (COMPACTED_PAGES_MAX * log.resources().limits.aborts_per_page, Vec::new());
    let offsets = listed_from(&log.state())..limit;
    let collect = |aborted: AbortedTxn| {
        found.extend((aborted.first < limit).then_some(aborted));
        if found.len() > 2 * max_count {
            found.sort_unstable_by_key(|it| it.first);
            limit = found[max_count].first;
            found.truncate(max_count);
        }
    };
    visit(log, offsets, collect).await?;
    Ok((found, limit))
}

/// Calls `each` for the aborted transactions that begin before `offsets.end` and whose markers are at or after
/// `offsets.start`.
async fn visit(log: &Rc<Log>, offsets: Range<Offset>, mut each: impl FnMut(AbortedTxn)) -> Result<(), ReadError> {
    let (spans, latest) = log.state().aborted.index().overlapping(offsets.clone());
    for span in spans {
        load_page(log, span).wait().await?.overlapping(span, offsets.clone()).for_each(&mut each);
    }
    latest.into_iter().for_each(each);
    Ok(())
}

fn load_page(log: &Rc<Log>, span: PageSpan) -> Rc<Load<AbortedTxnPage>> {
    let (truncations, pages) = (log.state().versions.truncations(), &log.resources().cache.aborts);
    let key = (log.serial(), truncations, span.first_marker);
    pages.borrow_mut().touch(log.host().now(), key, EvictionClass::Pending);
    let cached = pages.borrow().get(key);
    cached.unwrap_or_else(|| {
        spawn_load(log, key, size_of::<AbortedTxnPage>(), async move |log| read_page(log, span, truncations).await)
    })
}

async fn read_page(log: &Rc<Log>, span: PageSpan, truncations: u64) -> Result<AbortedTxnPage, ReadError> {
    let path = layout::aborts(log.dir(), span.first_marker);
    let transfer = begin_transfer(&log.resources().reading, 0).await;
    let cause = match log.dir.read_derived::<AbortedTxnPage>(&path).await {
        Ok(page) if page.covers(log.id, span) => return Ok(page),
        Ok(_) => "it is for other offsets".to_owned(),
        Err(cause) => cause,
    };
    drop(transfer);
    let is_wanted = || {
        let state = log.state();
        state.is_stable()
            && state.versions.truncations() == truncations
            && state.aborted.index().find_page(span.first_marker) == Some(span)
    };
    if !is_wanted() {
        return Err(ReadError::Deleted);
    }
    tracing::warn!("{} is rebuilt from the log: {cause}", path.display());
    let page = rebuild_page(log, span).await?;
    let _maintenance = log.locks.maintenance.lock().await;
    if is_wanted()
        && let Err(error) = write_page(log, &page).await
    {
        tracing::warn!("cannot keep a page of aborted transactions, which is rebuilt when it is needed: {error}");
    }
    Ok(page)
}

async fn rebuild_page(log: &Rc<Log>, span: PageSpan) -> Result<AbortedTxnPage, ReadError> {
    let (mut open, mut aborted, mut from) = (Map::default(), Vec::new(), span.opened_from);
    loop {
        from = from.max(log.log_start_offset());
        let mut cursor = ReadCursor::new(from, span.end, REBUILD_STEP_BYTES, true);
        match log.read(&mut cursor).await {
            Err(ReadError::Deleted) if from < log.log_start_offset() => continue,
            other => other?,
        }
        if cursor.next == from {
            return Ok(AbortedTxnPage { log: log.id, span, aborted });
        }
        for (header, batch) in cursor.parts.iter().flat_map(|part| record::batches(part)) {
            let base = header.base_offset();
            if let Some(marker) = Marker::read(batch) {
                let ended = AbortedTxn::from_marker(marker, open.swap_remove(&marker.producer), base);
                aborted.extend(ended.filter(|_| base >= span.first_marker));
            } else if let Some(sender) = header.producer().filter(|sender| sender.is_transactional) {
                open.entry(sender.id).or_insert(base);
            }
        }
        from = cursor.next;
        yield_now().await;
    }
}
