//! A log's aborted transactions: lookups, and writing, loading, rebuilding and deleting their pages.

use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use super::{DirState, Log, LogState};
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

impl LogState {
    /// Transactions with markers below this offset have no records left, so compaction may remove those markers.
    fn aborts_from(&self) -> Offset {
        self.first_stored().max(self.cleanup_state.clean_below)
    }

    fn has_page(&self, length: usize) -> bool {
        self.aborts.has_page(length, self.tail.written()) && self.dir == DirState::Ready && self.is_stable()
    }
}

impl Log {
    /// The transaction's marker must be the next batch to be appended.
    pub fn note_aborted(self: &Rc<Self>, aborted: AbortedTxn) {
        let mut state = self.state.borrow_mut();
        state.aborts.push(aborted);
        if state.has_page(self.resources().limits.aborts_per_page) && !std::mem::replace(&mut state.paging, true) {
            self.host().spawn(self.clone().page_out());
        }
    }

    /// Records that the listener skipped these offsets, which may contain the marker of any open transaction.
    pub(super) fn mark_txns_uncertain(&self, skipped: Range<Offset>) {
        let corrupt_from = skipped.start;
        self.note_skipped(skipped);
        let Some(first) = self.listener.first_unstable() else { return };
        let uncertain = &mut self.state.borrow_mut().uncertain_txns;
        *uncertain = if uncertain.is_empty() {
            first..corrupt_from
        } else {
            first.min(uncertain.start)..corrupt_from.max(uncertain.end)
        };
    }

    /// Keeps a `read_committed` read away from transactions whose result is unknown.
    fn exclude_uncertain(&self, cursor: &mut ReadCursor) -> Result<(), ReadError> {
        let uncertain = self.state.borrow().uncertain_txns.clone();
        if uncertain.contains(&cursor.next) {
            let cause = format!("offset {} may have told whether the records before it were aborted", uncertain.end);
            return Err(ReadError::Corrupt { path: self.dir.clone(), position: 0, cause });
        }
        if cursor.next < uncertain.start {
            cursor.below = cursor.below.min(uncertain.start);
        }
        Ok(())
    }

    async fn page_out(self: Rc<Self>) {
        if let Err(error) = self.write_pages().await {
            tracing::warn!("cannot keep a page of aborted transactions, which stays in memory for now: {error}");
            self.host().sleep(RETRY_BACKOFF).await;
        }
        self.state.borrow_mut().paging = false;
    }

    pub(super) async fn write_pages(&self) -> io::Result<()> {
        let length = self.resources().limits.aborts_per_page;
        let _maintenance = self.maintenance.lock().await;
        while self.state.borrow().has_page(length) {
            let page = self.state.borrow().aborts.next_page(self.id, length);
            self.write_page(&page).await?;
            let mut state = self.state.borrow_mut();
            state.has_stray_pages |= !state.aborts.on_paged(&page);
        }
        Ok(())
    }

    /// The caller holds the maintenance lock.
    async fn write_page(&self, page: &AbortedTxnPage) -> io::Result<()> {
        self.host().replace_file(&layout::aborts(&self.dir, page.span.first_marker), stored::seal(page)).await
    }

    /// Drops the transactions that retention or compaction has removed, and deletes their pages.
    pub(super) async fn prune_aborts(&self) -> io::Result<()> {
        let _maintenance = self.maintenance.lock().await;
        {
            let mut state = self.state.borrow_mut();
            let start = state.aborts_from();
            state.has_stray_pages |= state.aborts.prune(start);
            if !state.is_stable() || !std::mem::take(&mut state.has_stray_pages) {
                return Ok(());
            }
        }
        self.remove_stray_pages().await.inspect_err(|_| self.state.borrow_mut().has_stray_pages = true)
    }

    async fn remove_stray_pages(&self) -> io::Result<()> {
        let entries = self.host().list_if_present(&self.dir).await?.unwrap_or_default();
        for first in entries.iter().filter_map(|entry| layout::aborts_first(&entry.name)) {
            if self.state.borrow().aborts.find_page(first).is_none() {
                self.remove_if_present(&layout::aborts(&self.dir, first)).await?;
            }
        }
        Ok(())
    }

    /// Like [`Self::read`], but also collects the aborted transactions that overlap the result. Returns nothing if the
    /// log is truncated during the read.
    pub async fn read_with_aborted(
        self: &Rc<Self>,
        begin: impl Fn() -> ReadCursor,
        aborted: &mut Vec<AbortedTxn>,
    ) -> Result<ReadCursor, ReadError> {
        let versions = || (self.state.borrow().truncations, self.state.borrow().aborts_from());
        loop {
            let (mut cursor, (truncations, listed_from)) = (begin(), versions());
            let from = cursor.next;
            self.exclude_uncertain(&mut cursor)?;
            self.read(&mut cursor).await?;
            aborted.clear();
            let mut found = Ok(());
            if cursor.bytes > 0 {
                found = self.visit_aborted(from.max(listed_from)..cursor.next, |it| aborted.push(it)).await;
            }
            if versions().0 != truncations {
                aborted.clear();
                return Ok(ReadCursor::new(from, from, 0, false));
            }
            // Otherwise retry: the index may have dropped transactions whose records were read just before their
            // removal.
            if versions().1 == listed_from {
                return found.map(|()| cursor);
            }
        }
    }

    /// The aborted transactions with records below `limit`. Lowers the limit if there are too many.
    pub(super) async fn earliest_aborted(
        self: &Rc<Self>,
        mut limit: Offset,
    ) -> Result<(Vec<AbortedTxn>, Offset), ReadError> {
        let (max_count, mut found) = (COMPACTED_PAGES_MAX * self.resources().limits.aborts_per_page, Vec::new());
        let offsets = self.state.borrow().aborts_from()..limit;
        let visit = |aborted: AbortedTxn| {
            found.extend((aborted.first < limit).then_some(aborted));
            if found.len() > 2 * max_count {
                found.sort_unstable_by_key(|it| it.first);
                limit = found[max_count].first;
                found.truncate(max_count);
            }
        };
        self.visit_aborted(offsets, visit).await?;
        Ok((found, limit))
    }

    /// Calls `visit` for each aborted transaction that begins before `offsets.end` and whose marker is at or after
    /// `offsets.start`.
    async fn visit_aborted(
        self: &Rc<Self>,
        offsets: Range<Offset>,
        mut visit: impl FnMut(AbortedTxn),
    ) -> Result<(), ReadError> {
        let (spans, latest) = self.state.borrow().aborts.overlapping(offsets.clone());
        for span in spans {
            self.load_page(span).wait().await?.overlapping(span, offsets.clone()).for_each(&mut visit);
        }
        latest.into_iter().for_each(visit);
        Ok(())
    }

    fn load_page(self: &Rc<Self>, span: PageSpan) -> Rc<Load<AbortedTxnPage>> {
        let (key, now) = ((self.serial, self.state.borrow().truncations, span.first_marker), self.host().now());
        let mut pages = self.resources().cache.aborts.borrow_mut();
        if let Some(load) = pages.get(key) {
            pages.touch(now, key, EvictionClass::Pending);
            return load;
        }
        let load = pages.begin(now, key, size_of::<AbortedTxnPage>());
        drop(pages);
        let (log, started) = (self.clone(), load.clone());
        self.host().spawn(async move {
            started.finish(log.fetch_page(span, key.1).await);
            log.resources().cache.aborts.borrow_mut().on_finished(
                log.host().now(),
                key,
                &started,
                AbortedTxnPage::footprint,
            );
        });
        load
    }

    async fn fetch_page(self: &Rc<Self>, span: PageSpan, truncations: u64) -> Result<AbortedTxnPage, ReadError> {
        let (resources, path) = (self.resources(), layout::aborts(&self.dir, span.first_marker));
        let transfer = begin_transfer(&resources.reading, 0).await;
        let cause = match self.host().disk().read_file(&path).await.map(|bytes| stored::open::<AbortedTxnPage>(&bytes))
        {
            Ok(Ok(page)) if page.covers(self.id, span) => return Ok(page),
            Ok(Ok(_)) => "it is for other offsets".to_owned(),
            Ok(Err(error)) => error.to_string(),
            Err(error) => error.to_string(),
        };
        drop(transfer);
        let is_wanted = || {
            let state = self.state.borrow();
            state.is_stable()
                && state.truncations == truncations
                && state.aborts.find_page(span.first_marker) == Some(span)
        };
        if !is_wanted() {
            return Err(ReadError::Deleted);
        }
        tracing::warn!("{} is rebuilt from the log: {cause}", path.display());
        let page = self.rebuild_page(span).await?;
        let _maintenance = self.maintenance.lock().await;
        if is_wanted()
            && let Err(error) = self.write_page(&page).await
        {
            tracing::warn!("cannot keep a page of aborted transactions, which is rebuilt when it is needed: {error}");
        }
        Ok(page)
    }

    async fn rebuild_page(self: &Rc<Self>, span: PageSpan) -> Result<AbortedTxnPage, ReadError> {
        let (mut open, mut aborted, mut from) = (Map::default(), Vec::new(), span.opened_from);
        loop {
            from = from.max(self.log_start_offset());
            let mut cursor = ReadCursor::new(from, span.end, REBUILD_STEP_BYTES, true);
            match self.read(&mut cursor).await {
                Err(ReadError::Deleted) if from < self.log_start_offset() => continue,
                other => other?,
            }
            if cursor.next == from {
                return Ok(AbortedTxnPage { log: self.id, span, aborted });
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
}
