//! The index of a log's aborted transactions, ordered by marker offset. Kafka's counterpart is `TransactionIndex`.
//!
//! The latest entries are in memory and in the log's snapshot. Older ones are in pages, one file each, and only their
//! spans stay in memory. A span gives the range of the log from which its page can be rebuilt.

use std::ops::Range;

use crate::model::{Offset, PartitionId, ProducerId};
use crate::protocol::record::Marker;
use crate::protocol::wire::message;
use crate::protocol::wire::stored::Stored;

message! {
    #[derive(Copy, Eq)]
    pub struct AbortedTxn {
        producer: ProducerId,
        first: Offset,
        marker: Offset,
    }

    #[derive(Copy)]
    pub struct PageSpan {
        /// No transaction in the page begins before this offset.
        opened_from: Offset,
        first_marker: Offset,
        /// After a truncation, the file may contain entries beyond this offset.
        end: Offset,
    }

    pub struct AbortedTxnPage {
        log: PartitionId,
        span: PageSpan,
        aborted: Vec<AbortedTxn>,
    }

    pub struct AbortedTxnIndex {
        pages: Vec<PageSpan>,
        latest: Vec<AbortedTxn>,
    }
}

impl Stored for AbortedTxnPage {
    const MAGIC: [u8; 4] = *b"RMAB";
    const VERSION: i16 = 0;

    fn is_valid(&self) -> bool {
        are_valid(&self.aborted, self.span.first_marker..self.span.end)
    }
}

impl AbortedTxn {
    /// The transaction that the marker at `offset` aborts, if its producer had one open since `first`.
    pub fn from_marker(marker: Marker, first: Option<Offset>, offset: Offset) -> Option<Self> {
        first.filter(|_| !marker.is_commit).map(|first| Self { producer: marker.producer, first, marker: offset })
    }
}

/// Whether each transaction begins before its marker, and the markers are increasing and within `markers`.
fn are_valid(all: &[AbortedTxn], markers: Range<Offset>) -> bool {
    all.iter().all(|it| it.first.is_valid() && it.first < it.marker && markers.contains(&it.marker))
        && all.is_sorted_by(|one, next| one.marker < next.marker)
}

/// The transactions in `all` whose range, including the marker, overlaps `offsets`.
fn overlapping(all: &[AbortedTxn], offsets: Range<Offset>) -> impl Iterator<Item = AbortedTxn> {
    let later = &all[all.partition_point(|it| it.marker < offsets.start)..];
    later.iter().filter(move |it| it.first < offsets.end).copied()
}

impl AbortedTxnPage {
    /// Whether this is the page that `span` describes.
    pub fn covers(&self, log: PartitionId, span: PageSpan) -> bool {
        self.log == log && self.span.first_marker == span.first_marker && self.span.end >= span.end
    }

    pub fn overlapping(&self, span: PageSpan, offsets: Range<Offset>) -> impl Iterator<Item = AbortedTxn> {
        overlapping(&self.aborted, offsets).take_while(move |it| it.marker < span.end)
    }
}

impl AbortedTxnIndex {
    /// Whether the index is valid for a log that ends at `end`.
    pub fn is_valid_below(&self, end: Offset) -> bool {
        let is_valid =
            |it: &PageSpan| it.opened_from.is_valid() && it.opened_from < it.first_marker && it.first_marker < it.end;
        let paged_below = self.pages.last().map_or(Offset(0), |last| last.end);
        self.pages.iter().all(is_valid)
            && self.pages.is_sorted_by(|one, next| one.end <= next.first_marker)
            && paged_below <= end
            && are_valid(&self.latest, paged_below..end)
    }

    pub fn is_empty(&self) -> bool {
        self.pages.is_empty() && self.latest.is_empty()
    }

    pub fn push(&mut self, aborted: AbortedTxn) {
        assert!(self.latest.last().is_none_or(|last| last.marker < aborted.marker));
        self.latest.push(aborted);
    }

    /// The pages that may overlap `offsets`, and the overlapping in-memory entries that follow them.
    pub fn overlapping(&self, offsets: Range<Offset>) -> (Vec<PageSpan>, Vec<AbortedTxn>) {
        let later = &self.pages[self.pages.partition_point(|span| span.end <= offsets.start)..];
        let spans = later.iter().filter(|span| span.opened_from < offsets.end).copied().collect();
        (spans, overlapping(&self.latest, offsets).collect())
    }

    /// Whether `length` transactions are ready to be paged out. A few more stay in memory for consumers at the tail.
    pub fn has_page(&self, length: usize, written: Offset) -> bool {
        self.latest.len() > length + length / 16 && self.latest[length - 1].marker < written
    }

    pub fn next_page(&self, log: PartitionId, length: usize) -> AbortedTxnPage {
        let aborted = self.latest[..length].to_vec();
        let opened_from = aborted.iter().map(|it| it.first).min().expect("a page is not empty");
        let span = PageSpan { opened_from, first_marker: aborted[0].marker, end: aborted[length - 1].marker + 1 };
        AbortedTxnPage { log, span, aborted }
    }

    /// Called once the page is on disk. Returns false, and changes nothing, if it is no longer the next page.
    pub fn on_paged(&mut self, page: &AbortedTxnPage) -> bool {
        let is_next = self.latest.starts_with(&page.aborted);
        if is_next {
            self.latest = self.latest.split_off(page.aborted.len());
            self.pages.push(page.span);
        }
        is_next
    }

    pub fn find_page(&self, first_marker: Offset) -> Option<PageSpan> {
        self.pages.binary_search_by_key(&first_marker, |span| span.first_marker).ok().map(|at| self.pages[at])
    }

    /// Removes the entries with markers from `end` on. Returns whether a page was dropped.
    pub fn truncate(&mut self, end: Offset) -> bool {
        let pages = self.pages.len();
        self.latest.truncate(self.latest.partition_point(|it| it.marker < end));
        self.pages.truncate(self.pages.partition_point(|span| span.first_marker < end));
        self.pages.last_mut().into_iter().for_each(|last| last.end = last.end.min(end));
        self.pages.len() < pages
    }

    /// Removes the entries with markers below `start`, except in a page that extends beyond it. Returns whether a page
    /// was dropped.
    pub fn prune(&mut self, start: Offset) -> bool {
        let pages = self.pages.len();
        self.pages.drain(..self.pages.partition_point(|span| span.end <= start));
        self.latest.drain(..self.latest.partition_point(|it| it.marker < start));
        self.pages.shrink_to_fit();
        self.latest.shrink_to_fit();
        self.pages.len() < pages
    }
}
