//! The index of a log's aborted transactions, in the order of their markers.
//!
//! The latest are in memory and in the log's snapshot. The others are in pages, a file each, of which only the spans
//! are. A span tells which stretch of the log its page can be made from again.

use std::ops::Range;

use crate::model::{Offset, PartitionId, ProducerId};
use crate::protocol::record::Marker;
use crate::protocol::wire::message;
use crate::protocol::wire::stored::Stored;

message! {
    #[derive(Copy, Eq)]
    pub struct Aborted {
        producer: ProducerId,
        first: Offset,
        marker: Offset,
    }

    #[derive(Copy)]
    pub struct Span {
        /// None of the page's transactions begins before it.
        opened_from: Offset,
        first_marker: Offset,
        /// After a truncation the file may go on beyond it.
        end: Offset,
    }

    pub struct Page {
        log: PartitionId,
        span: Span,
        aborted: Vec<Aborted>,
    }

    pub struct Aborts {
        pages: Vec<Span>,
        latest: Vec<Aborted>,
    }
}

impl Stored for Page {
    const MAGIC: [u8; 4] = *b"RMAB";
    const VERSION: i16 = 0;

    fn is_sound(&self) -> bool {
        are_sound(&self.aborted, self.span.first_marker..self.span.end)
    }
}

impl Aborted {
    /// What the marker at `offset` aborts, if its producer had a transaction open from `first`.
    pub fn by(marker: Marker, first: Option<Offset>, offset: Offset) -> Option<Self> {
        first.filter(|_| !marker.is_commit).map(|first| Self { producer: marker.producer, first, marker: offset })
    }
}

/// Whether each begins before its marker, and the markers rise within `markers`.
fn are_sound(all: &[Aborted], markers: Range<Offset>) -> bool {
    all.iter().all(|it| it.first.is_sound() && it.first < it.marker && markers.contains(&it.marker))
        && all.is_sorted_by(|one, next| one.marker < next.marker)
}

/// Those of `all` that overlap `offsets`, if their markers count as part of them.
fn overlapping(all: &[Aborted], offsets: Range<Offset>) -> impl Iterator<Item = Aborted> {
    let later = &all[all.partition_point(|it| it.marker < offsets.start)..];
    later.iter().filter(move |it| it.first < offsets.end).copied()
}

impl Page {
    /// Whether it is the page that `span` stands for.
    pub fn covers(&self, log: PartitionId, span: Span) -> bool {
        self.log == log && self.span.first_marker == span.first_marker && self.span.end >= span.end
    }

    pub fn overlapping(&self, span: Span, offsets: Range<Offset>) -> impl Iterator<Item = Aborted> {
        overlapping(&self.aborted, offsets).take_while(move |it| it.marker < span.end)
    }

    pub fn footprint(&self) -> usize {
        size_of::<Self>() + size_of::<Aborted>() * self.aborted.capacity()
    }
}

impl Aborts {
    /// Whether they can be those of a log that ends at `end`.
    pub fn are_sound_below(&self, end: Offset) -> bool {
        let is_sound =
            |it: &Span| it.opened_from.is_sound() && it.opened_from < it.first_marker && it.first_marker < it.end;
        let paged_below = self.pages.last().map_or(Offset(0), |last| last.end);
        self.pages.iter().all(is_sound)
            && self.pages.is_sorted_by(|one, next| one.end <= next.first_marker)
            && paged_below <= end
            && are_sound(&self.latest, paged_below..end)
    }

    pub fn is_empty(&self) -> bool {
        self.pages.is_empty() && self.latest.is_empty()
    }

    pub fn push(&mut self, aborted: Aborted) {
        assert!(self.latest.last().is_none_or(|last| last.marker < aborted.marker));
        self.latest.push(aborted);
    }

    /// The pages to look into for `offsets`, and what follows them.
    pub fn overlapping(&self, offsets: Range<Offset>) -> (Vec<Span>, Vec<Aborted>) {
        let later = &self.pages[self.pages.partition_point(|span| span.end <= offsets.start)..];
        let spans = later.iter().filter(|span| span.opened_from < offsets.end).copied().collect();
        (spans, overlapping(&self.latest, offsets).collect())
    }

    /// Whether `length` transactions are ready for a page. A few more stay, for the readers at the tail.
    pub fn has_page(&self, length: usize, written: Offset) -> bool {
        self.latest.len() > length + length / 16 && self.latest[length - 1].marker < written
    }

    pub fn next_page(&self, log: PartitionId, length: usize) -> Page {
        let aborted = self.latest[..length].to_vec();
        let opened_from = aborted.iter().map(|it| it.first).min().expect("a page is not empty");
        let span = Span { opened_from, first_marker: aborted[0].marker, end: aborted[length - 1].marker + 1 };
        Page { log, span, aborted }
    }

    /// The page is on the disk. Returns false, having changed nothing, if it has ceased to be the next.
    pub fn on_paged(&mut self, page: &Page) -> bool {
        let is_next = self.latest.starts_with(&page.aborted);
        if is_next {
            self.latest = self.latest.split_off(page.aborted.len());
            self.pages.push(page.span);
        }
        is_next
    }

    pub fn lists(&self, first_marker: Offset) -> Option<Span> {
        self.pages.binary_search_by_key(&first_marker, |span| span.first_marker).ok().map(|at| self.pages[at])
    }

    /// Forgets the markers from `end` on, and says whether a page has gone with them.
    pub fn truncate(&mut self, end: Offset) -> bool {
        let pages = self.pages.len();
        self.latest.truncate(self.latest.partition_point(|it| it.marker < end));
        self.pages.truncate(self.pages.partition_point(|span| span.first_marker < end));
        self.pages.last_mut().into_iter().for_each(|last| last.end = last.end.min(end));
        self.pages.len() < pages
    }

    /// Forgets what it can of the markers below `start`, and says whether a page has gone with them.
    pub fn prune(&mut self, start: Offset) -> bool {
        let pages = self.pages.len();
        self.pages.drain(..self.pages.partition_point(|span| span.end <= start));
        self.latest.drain(..self.latest.partition_point(|it| it.marker < start));
        self.pages.shrink_to_fit();
        self.latest.shrink_to_fit();
        self.pages.len() < pages
    }
}
