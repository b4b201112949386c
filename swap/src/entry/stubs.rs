//! The stubs, and what each stands for. The table only grows, and a call reads it without a lock.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::arch::{self, CallFrame, Exit, STUB_BYTES, STUBS};
use crate::call::{Call, Entry};
use crate::serve;

static ENTRIES: [OnceLock<Entry>; STUBS] = [const { OnceLock::new() }; STUBS];
/// Where each stub jumps: to the pool's way into [`enter`], or to the original once the swap has no use for its calls.
static TARGETS: [AtomicUsize; STUBS] = [const { AtomicUsize::new(0) }; STUBS];

#[unsafe(naked)]
unsafe extern "C" fn pool() {
    arch::stub_pool!(TARGETS, enter)
}

fn address(index: usize) -> usize {
    pool as *const () as usize + index * STUB_BYTES
}

extern "C" fn enter(frame: &CallFrame, index: usize) -> Exit {
    let entry = entry(index).expect("a stub is handed out only once it has an entry");
    let call = Call { entry, arguments: &frame.arguments, return_address: frame.return_address, redirect: None };
    let code = (entry.handler)(call);
    if serve::has_no_more_use_for(entry.function.role) {
        TARGETS[index].store(entry.original, Relaxed);
    }
    code.map_or(Exit::jump(entry.original), |code| Exit::with(code as usize))
}

/// The address of a stub that stands for `entry`, or `None` if there is no room for another.
pub fn stub_for(entry: Entry) -> Option<usize> {
    index_of(entry).map(address)
}

/// What the stub at `address` stands for, if there is one there.
pub fn entry_at(address: usize) -> Option<&'static Entry> {
    entry(address.checked_sub(pool as *const () as usize)? / STUB_BYTES)
}

fn entry(index: usize) -> Option<&'static Entry> {
    ENTRIES.get(index)?.get()
}

/// The stub for `entry`. A function keeps one stub however often it is looked up, so its address can be compared.
fn index_of(entry: Entry) -> Option<usize> {
    let key = (entry.original, entry.function);
    let start = entry.original.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - STUBS.ilog2());
    let mut entry = Some(entry);
    (start..STUBS).chain(0..start).find(|&index| {
        let there = ENTRIES[index].get_or_init(|| {
            TARGETS[index].store(address(STUBS), Relaxed);
            entry.take().expect("the search ends where the entry is stored")
        });
        (there.original, there.function) == key
    })
}
