//! Counts the entries that a metadata change makes a shard visit, so that tests can bound that work. Outside tests it
//! does nothing.

#[cfg(test)]
thread_local! {
    static VISITS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

pub fn count(_entries: usize) {
    #[cfg(test)]
    VISITS.set(VISITS.get() + _entries);
}

/// The visits since the last call, which in a simulation are those of every shard.
#[cfg(test)]
pub fn take() -> usize {
    VISITS.take()
}
