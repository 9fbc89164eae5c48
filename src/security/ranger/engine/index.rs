//! An index that finds the matchers covering a name without trying the others.

use std::collections::BTreeSet;

use smallvec::SmallVec;

use super::matcher::{FoldedName, IndexKey, Matcher};
use super::truth::Truth;
use crate::model::Map;

/// The matchers of one resource type, each with the index of its owner: a policy, a zone or a tagged resource.
#[derive(Default)]
pub struct MatcherIndex {
    entries: Vec<(Matcher, usize)>,
    by_whole: Map<String, Vec<usize>>,
    by_prefix: Map<String, Vec<usize>>,
    prefix_lengths: BTreeSet<usize>,
}

impl MatcherIndex {
    pub fn insert(&mut self, matcher: Matcher, owner: usize) {
        for key in matcher.keys() {
            let (map, text) = match key {
                IndexKey::Whole(text) => (&mut self.by_whole, text),
                IndexKey::Prefix(text) => {
                    self.prefix_lengths.insert(text.len());
                    (&mut self.by_prefix, text)
                }
            };
            map.entry(text.into()).or_default().push(self.entries.len());
        }
        self.entries.push((matcher, owner));
    }

    /// The owners that may cover the name, in the order of their insertion. One with several matchers may repeat.
    pub fn find<'a>(&'a self, name: &'a FoldedName<'_>) -> impl Iterator<Item = (usize, Truth)> + 'a {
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
