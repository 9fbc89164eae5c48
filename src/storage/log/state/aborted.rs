//! What a log knows about its aborted transactions.

use std::ops::Range;

use crate::model::Offset;
use crate::storage::aborted_index::{AbortedTxn, AbortedTxnIndex, AbortedTxnPage};

/// Invariant: whenever a page leaves the index, `has_stray_pages` is set until its file is deleted.
#[derive(Default)]
pub struct AbortedTxns {
    index: AbortedTxnIndex,
    uncertain: Range<Offset>,
    /// The directory may hold pages that are not listed in `index`.
    has_stray_pages: bool,
    /// A task is moving transactions to their pages.
    is_paging: bool,
}

impl AbortedTxns {
    pub fn index(&self) -> &AbortedTxnIndex {
        &self.index
    }

    /// Covers the transactions whose markers may be in the corrupt data after this range.
    pub fn uncertain(&self) -> Range<Offset> {
        self.uncertain.clone()
    }

    pub fn push(&mut self, aborted: AbortedTxn) {
        self.index.push(aborted);
    }

    pub fn add_uncertain(&mut self, offsets: Range<Offset>) {
        let known = if self.uncertain.is_empty() { &offsets } else { &self.uncertain };
        self.uncertain = offsets.start.min(known.start)..offsets.end.max(known.end);
    }

    pub fn clear_uncertain(&mut self) {
        self.uncertain = Range::default();
    }

    /// Continues from a snapshot.
    pub fn restore(&mut self, index: AbortedTxnIndex, (from, below): (Offset, Offset)) {
        (self.index, self.uncertain) = (index, from..below);
    }

    /// Forgets every transaction and page.
    pub fn clear(&mut self) {
        self.has_stray_pages |= self.index.truncate(Offset(0));
        self.clear_uncertain();
    }

    pub fn truncate(&mut self, end: Offset) {
        self.has_stray_pages |= self.index.truncate(end);
    }

    /// Drops the transactions with markers below `start`.
    pub fn prune(&mut self, start: Offset) {
        self.has_stray_pages |= self.index.prune(start);
    }

    /// Returns whether the caller must start the paging task, of which at most one runs.
    pub fn begin_paging(&mut self) -> bool {
        !std::mem::replace(&mut self.is_paging, true)
    }

    pub fn end_paging(&mut self) {
        self.is_paging = false;
    }

    /// The page is on disk. It is a stray if its transactions have been dropped meanwhile.
    pub fn on_paged(&mut self, page: &AbortedTxnPage) {
        self.has_stray_pages |= !self.index.on_paged(page);
    }

    pub fn suspect_stray_pages(&mut self) {
        self.has_stray_pages = true;
    }

    /// Returns whether the caller must delete stray pages.
    pub fn take_stray_pages(&mut self) -> bool {
        std::mem::take(&mut self.has_stray_pages)
    }
}
