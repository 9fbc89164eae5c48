//! Finds the matchers that cover a name without trying the others.

use std::collections::BTreeSet;

use smallvec::SmallVec;

use super::matcher::{Key, Matcher, Name};
use super::truth::Truth;
use crate::model::Map;

/// Matchers of one type of resource, each with the number of what it belongs to.
#[derive(Default)]
pub struct Index {
    entries: Vec<(Matcher, usize)>,
    by_whole: Map<String, Vec<usize>>,
    by_prefix: Map<String, Vec<usize>>,
    prefix_lengths: BTreeSet<usize>,
}

impl Index {
    pub fn insert(&mut self, matcher: Matcher, owner: usize) {
        for key in matcher.keys() {
            let (map, text) = match key {
                Key::Whole(text) => (&mut self.by_whole, text),
                Key::Prefix(text) => {
                    self.prefix_lengths.insert(text.len());
                    (&mut self.by_prefix, text)
                }
            };
            map.entry(text.into()).or_default().push(self.entries.len());
        }
        self.entries.push((matcher, owner));
    }

    /// The owners that may cover the name, in the order of their insertion. One with several matchers may repeat.
    pub fn find<'a>(&'a self, name: &'a Name<'_>) -> impl Iterator<Item = (usize, Truth)> + 'a {
        let prefixes = self.prefix_lengths.range(..=name.text.len()).filter_map(|&len| name.text.get(..len));
        let lists = prefixes.filter_map(|prefix| self.by_prefix.get(prefix)).chain(self.by_whole.get(&*name.text));
        let mut candidates: SmallVec<[usize; 16]> = lists.flatten().copied().collect();
        candidates.sort_unstable();
        candidates.dedup();
        candidates.into_iter().filter_map(move |entry| {
            let (matcher, owner) = &self.entries[entry];
            Some((*owner, matcher.matches(name))).filter(|(_, truth)| *truth != Truth::No)
        })
    }
}
