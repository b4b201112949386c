//! What each stub stands for. The table only grows, and a call reads it without a lock.

use std::sync::OnceLock;

use crate::arch::STUBS;
use crate::call::Entry;

static ENTRIES: [OnceLock<Entry>; STUBS] = [const { OnceLock::new() }; STUBS];

pub fn entry(index: usize) -> Option<&'static Entry> {
    ENTRIES.get(index)?.get()
}

/// The stub for `entry`. A function keeps one stub however often it is looked up, so its address can be compared.
pub fn index_of(entry: Entry) -> Option<usize> {
    let key = (entry.original, entry.function);
    let start = entry.original.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - STUBS.ilog2());
    let mut entry = Some(entry);
    (start..STUBS).chain(0..start).find(|&index| {
        let there = ENTRIES[index].get_or_init(|| entry.take().expect("the search ends where the entry is stored"));
        (there.original, there.function) == key
    })
}
