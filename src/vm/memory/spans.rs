//! A set of values that each cover a range of addresses, and finding those that overlap a range.
//!
//! Ranges are sorted by their length's power of two, and then by their start. Among ranges of about one length, only
//! those that start near the range asked about can overlap it. So one large range makes no search slower.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// The bits of the length, the start and the end.
type SpanKey = (u32, usize, usize);

pub struct Spans<T>(BTreeMap<SpanKey, BTreeSet<T>>);

fn key(range: &Range<usize>) -> SpanKey {
    (usize::BITS - range.len().leading_zeros(), range.start, range.end)
}

impl<T: Ord + Copy> Spans<T> {
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub fn insert(&mut self, range: &Range<usize>, value: T) {
        self.0.entry(key(range)).or_default().insert(value);
    }

    /// Returns whether the value was there.
    pub fn remove(&mut self, range: &Range<usize>, value: T) -> bool {
        let Some(values) = self.0.get_mut(&key(range)) else { return false };
        let was_there = values.remove(&value);
        if values.is_empty() {
            self.0.remove(&key(range));
        }
        was_there
    }

    pub fn contains(&self, range: &Range<usize>, value: T) -> bool {
        self.0.get(&key(range)).is_some_and(|values| values.contains(&value))
    }

    pub fn absorb(&mut self, other: Self) {
        other.0.into_iter().for_each(|(key, values)| self.0.entry(key).or_default().extend(values));
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.values().flatten()
    }

    /// For each distinct range that overlaps `range`, the values that have it.
    pub fn overlapping(&self, range: Range<usize>) -> impl Iterator<Item = &BTreeSet<T>> {
        let lengths_from = |bits| self.0.range((bits, 0, 0)..).next().map(|(key, _)| key.0);
        std::iter::successors(lengths_from(1), move |bits| lengths_from(bits + 1)).flat_map(move |bits| {
            let earliest = range.start.saturating_sub(usize::MAX >> (usize::BITS - bits));
            let near = self.0.range((bits, earliest, 0)..(bits, range.end, 0));
            near.filter(move |(key, _)| key.2 > range.start).map(|(_, values)| values)
        })
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_search_finds_just_the_ranges_that_overlap() {
        let ranges: Vec<_> = (0..20).flat_map(|start| (start + 1..=20).map(move |end| start..end)).collect();
        let mut spans = Spans::new();
        ranges.iter().enumerate().for_each(|(index, range)| spans.insert(range, index));
        for asked in &ranges {
            let found: BTreeSet<_> = spans.overlapping(asked.clone()).flatten().copied().collect();
            let overlaps = |&index: &usize| ranges[index].start < asked.end && asked.start < ranges[index].end;
            assert_eq!(found, (0..ranges.len()).filter(overlaps).collect(), "{asked:?}");
        }
    }
}
