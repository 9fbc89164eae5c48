//! A log's aborted transactions: looking them up, and writing, loading, remaking and removing their pages.

use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use super::{Folder, Log, State};
use crate::host::yield_now;
use crate::model::{Map, Offset};
use crate::protocol::record::{self, Marker};
use crate::protocol::wire::stored;
use crate::storage::aborts::{Aborted, Page, Span};
use crate::storage::cache::{Load, Prospect};
use crate::storage::{ReadError, Reading, begin_transfer, layout};

/// How long a log whose disk has refused a page keeps it in memory before it tries again.
const RETRY_PAUSE: Duration = Duration::from_secs(10);
/// How many pages' worth of aborted transactions one compaction takes on.
const COMPACTED_PAGES_MAX: usize = 64;
/// How much of the log is read at a time to make a page again.
const REMAKE_STEP_BYTES: usize = 1 << 20;

impl State {
    /// The transactions whose markers lie below it have no record left, and compaction may remove those markers.
    fn aborts_from(&self) -> Offset {
        self.first_stored().max(self.trimmed.clean_below)
    }

    fn has_page(&self, length: usize) -> bool {
        self.aborts.has_page(length, self.tail.written()) && self.folder == Folder::Ready && self.is_settled()
    }
}

impl Log {
    /// Its marker is the batch that is appended next.
    pub fn note_aborted(self: &Rc<Self>, aborted: Aborted) {
        let mut state = self.state.borrow_mut();
        state.aborts.push(aborted);
        if state.has_page(self.resources().limits.aborts_per_page) && !std::mem::replace(&mut state.paging, true) {
            self.host().spawn(self.clone().page_out());
        }
    }

    /// The ledger has missed these offsets, which may hold the marker of any transaction that is open.
    pub(super) fn doubt_outcomes(&self, skipped: Range<Offset>) {
        let damage = skipped.start;
        self.note_skipped(skipped);
        let Some(first) = self.ledger.first_unstable() else { return };
        let doubted = &mut self.state.borrow_mut().doubted;
        *doubted = if doubted.is_empty() { first..damage } else { first.min(doubted.start)..damage.max(doubted.end) };
    }

    /// Keeps a reader of committed records from those whose outcome is not known.
    fn avoid_doubted(&self, reading: &mut Reading) -> Result<(), ReadError> {
        let doubted = self.state.borrow().doubted.clone();
        if doubted.contains(&reading.next) {
            let cause = format!("offset {} may have told whether the records before it were aborted", doubted.end);
            return Err(ReadError::Damaged { path: self.folder.clone(), position: 0, cause });
        }
        if reading.next < doubted.start {
            reading.below = reading.below.min(doubted.start);
        }
        Ok(())
    }

    async fn page_out(self: Rc<Self>) {
        if let Err(error) = self.write_pages().await {
            tracing::warn!("cannot keep a page of aborted transactions, which stays in memory for now: {error}");
            self.host().sleep(RETRY_PAUSE).await;
        }
        self.state.borrow_mut().paging = false;
    }

    pub(super) async fn write_pages(&self) -> io::Result<()> {
        let length = self.resources().limits.aborts_per_page;
        let _housework = self.housework.lock().await;
        while self.state.borrow().has_page(length) {
            let page = self.state.borrow().aborts.next_page(self.id, length);
            self.write_page(&page).await?;
            let mut state = self.state.borrow_mut();
            state.has_stray_pages |= !state.aborts.on_paged(&page);
        }
        Ok(())
    }

    /// The caller holds the lock for housework.
    async fn write_page(&self, page: &Page) -> io::Result<()> {
        self.host().replace_file(&layout::aborts(&self.folder, page.span.first_marker), stored::seal(page)).await
    }

    /// Forgets the transactions that retention or compaction has done away with, and removes their pages.
    pub(super) async fn tidy_aborts(&self) -> io::Result<()> {
        let _housework = self.housework.lock().await;
        {
            let mut state = self.state.borrow_mut();
            let start = state.aborts_from();
            state.has_stray_pages |= state.aborts.prune(start);
            if !state.is_settled() || !std::mem::take(&mut state.has_stray_pages) {
                return Ok(());
            }
        }
        self.remove_stray_pages().await.inspect_err(|_| self.state.borrow_mut().has_stray_pages = true)
    }

    async fn remove_stray_pages(&self) -> io::Result<()> {
        let entries = self.host().list_if_present(&self.folder).await?.unwrap_or_default();
        for first in entries.iter().filter_map(|entry| layout::aborts_first(&entry.name)) {
            if self.state.borrow().aborts.lists(first).is_none() {
                self.remove_if_present(&layout::aborts(&self.folder, first)).await?;
            }
        }
        Ok(())
    }

    /// Reads like [`Self::read`], and finds the aborted transactions that overlap what was read. If the log is truncated
    /// meanwhile, it reads nothing.
    pub async fn read_with_aborted(
        self: &Rc<Self>,
        begin: impl Fn() -> Reading,
        aborted: &mut Vec<Aborted>,
    ) -> Result<Reading, ReadError> {
        let marks = || (self.state.borrow().truncations, self.state.borrow().aborts_from());
        loop {
            let (mut reading, (truncations, listed_from)) = (begin(), marks());
            let from = reading.next;
            self.avoid_doubted(&mut reading)?;
            self.read(&mut reading).await?;
            aborted.clear();
            let mut found = Ok(());
            if reading.bytes > 0 {
                found = self.visit_aborted(from.max(listed_from)..reading.next, |it| aborted.push(it)).await;
            }
            if marks().0 != truncations {
                aborted.clear();
                return Ok(Reading::new(from, from, 0, false));
            }
            // Otherwise the index may have forgotten records that were read before they were removed.
            if marks().1 == listed_from {
                return found.map(|()| reading);
            }
        }
    }

    /// The aborted transactions that have records below `limit`, which is lowered if they are too many.
    pub(super) async fn earliest_aborted(
        self: &Rc<Self>,
        mut limit: Offset,
    ) -> Result<(Vec<Aborted>, Offset), ReadError> {
        let (most, mut found) = (COMPACTED_PAGES_MAX * self.resources().limits.aborts_per_page, Vec::new());
        let offsets = self.state.borrow().aborts_from()..limit;
        let visit = |aborted: Aborted| {
            found.extend((aborted.first < limit).then_some(aborted));
            if found.len() > 2 * most {
                found.sort_unstable_by_key(|it| it.first);
                limit = found[most].first;
                found.truncate(most);
            }
        };
        self.visit_aborted(offsets, visit).await?;
        Ok((found, limit))
    }

    /// Shows `visit` those that begin before the end of `offsets`, and whose markers are not before their start.
    async fn visit_aborted(
        self: &Rc<Self>,
        offsets: Range<Offset>,
        mut visit: impl FnMut(Aborted),
    ) -> Result<(), ReadError> {
        let (spans, latest) = self.state.borrow().aborts.overlapping(offsets.clone());
        for span in spans {
            self.load_page(span).outcome().await?.overlapping(span, offsets.clone()).for_each(&mut visit);
        }
        latest.into_iter().for_each(visit);
        Ok(())
    }

    fn load_page(self: &Rc<Self>, span: Span) -> Rc<Load<Page>> {
        let (key, now) = ((self.serial, self.state.borrow().truncations, span.first_marker), self.host().now());
        let mut pages = self.resources().cache.aborts.borrow_mut();
        if let Some(load) = pages.get(key) {
            pages.touch(now, key, Prospect::Awaited);
            return load;
        }
        let load = pages.begin(now, key, size_of::<Page>());
        drop(pages);
        let (log, started) = (self.clone(), load.clone());
        self.host().spawn(async move {
            started.finish(log.fetch_page(span, key.1).await);
            log.resources().cache.aborts.borrow_mut().settle(log.host().now(), key, &started, Page::footprint);
        });
        load
    }

    async fn fetch_page(self: &Rc<Self>, span: Span, truncations: u64) -> Result<Page, ReadError> {
        let (resources, path) = (self.resources(), layout::aborts(&self.folder, span.first_marker));
        let transfer = begin_transfer(&resources.reading, 0).await;
        let cause = match self.host().disk().read_file(&path).await.map(|bytes| stored::open::<Page>(&bytes)) {
            Ok(Ok(page)) if page.covers(self.id, span) => return Ok(page),
            Ok(Ok(_)) => "it is for other offsets".to_owned(),
            Ok(Err(error)) => error.to_string(),
            Err(error) => error.to_string(),
        };
        drop(transfer);
        let is_wanted = || {
            let state = self.state.borrow();
            state.is_settled()
                && state.truncations == truncations
                && state.aborts.lists(span.first_marker) == Some(span)
        };
        if !is_wanted() {
            return Err(ReadError::Deleted);
        }
        tracing::warn!("{} is rebuilt from the log: {cause}", path.display());
        let page = self.remake_page(span).await?;
        let _housework = self.housework.lock().await;
        if is_wanted()
            && let Err(error) = self.write_page(&page).await
        {
            tracing::warn!("cannot keep a page of aborted transactions, which is rebuilt when it is needed: {error}");
        }
        Ok(page)
    }

    async fn remake_page(self: &Rc<Self>, span: Span) -> Result<Page, ReadError> {
        let (mut open, mut aborted, mut from) = (Map::default(), Vec::new(), span.opened_from);
        loop {
            from = from.max(self.start());
            let mut reading = Reading::new(from, span.end, REMAKE_STEP_BYTES, true);
            match self.read(&mut reading).await {
                Err(ReadError::Deleted) if from < self.start() => continue,
                other => other?,
            }
            if reading.next == from {
                return Ok(Page { log: self.id, span, aborted });
            }
            for (header, batch) in reading.parts.iter().flat_map(|part| record::batches(part)) {
                let base = header.base_offset();
                if let Some(marker) = Marker::read(batch) {
                    let ended = Aborted::by(marker, open.swap_remove(&marker.producer), base);
                    aborted.extend(ended.filter(|_| base >= span.first_marker));
                } else if let Some(sender) = header.producer().filter(|sender| sender.is_transactional) {
                    open.entry(sender.id).or_insert(base);
                }
            }
            from = reading.next;
            yield_now().await;
        }
    }
}
