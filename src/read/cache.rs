//! Each thread keeps its read instructions between reads, so that a read takes no lock and allocates nothing.
//!
//! The destructor of a pthread key frees the cache. Unlike the destructor of a `thread_local!`, it runs after those of
//! C++ and Rust thread-locals, and runs again if a later key's destructor makes another read. It calls no driver
//! function.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;

use once_cell::race::OnceBox;
use smallvec::SmallVec;

use super::handover::Handover;
use super::sync_read::SyncRead;
use crate::counters::Count;
use crate::device::cuda::Context;

/// Enough for a blocking and a pending read on each of eight devices.
const MAX_INSTRUCTIONS: usize = 16;

/// Least recently used first.
type Cache = SmallVec<[Handover<SyncRead>; MAX_INSTRUCTIONS]>;

thread_local!(static CACHE: Cell<Option<&'static mut Cache>> = const { Cell::new(None) });

/// An instruction for reads in `context`, or on the CPU.
#[inline]
pub fn take(context: Option<&'static Context>) -> Handover<SyncRead> {
    let serves = |kept: &mut Handover<SyncRead>| kept.get().is_some_and(|instruction| instruction.serves(context));
    let kept = with(|cache| {
        let index = cache.iter_mut().rposition(serves)?;
        if index + 1 == cache.len() { cache.pop() } else { Some(cache.remove(index)) }
    });
    kept.unwrap_or_else(|| create_instruction(context))
}

/// Puts an instruction that has been reset back in this thread's cache.
#[inline]
pub fn keep(instruction: Handover<SyncRead>) {
    with(|cache| {
        if cache.len() == MAX_INSTRUCTIONS {
            cache.remove(0);
        }
        cache.push(instruction);
    });
}

#[cold]
fn create_instruction(context: Option<&'static Context>) -> Handover<SyncRead> {
    Count::ReadInstructions.add(1);
    Handover::new(SyncRead::new(context))
}

#[inline]
fn with<R>(access: impl FnOnce(&mut Cache) -> R) -> R {
    CACHE.with(|cell| {
        let cache = cell.take().unwrap_or_else(create);
        let result = access(cache);
        cell.set(Some(cache));
        result
    })
}

#[cold]
fn create() -> &'static mut Cache {
    extern "C" fn destroy(_: *mut c_void) {
        // SAFETY: it was leaked from a box below, and this was the only reference.
        drop(CACHE.take().map(|cache| unsafe { Box::from_raw(cache) }));
    }
    static KEY: OnceBox<Option<libc::pthread_key_t>> = OnceBox::new();
    let cache: &mut Cache = Box::leak(Box::default());
    // SAFETY: the output is a local, the key is valid if there is one, and `-z nodelete` keeps `destroy` mapped.
    unsafe {
        let mut key = 0;
        if let Some(key) =
            KEY.get_or_init(|| Box::new((libc::pthread_key_create(&mut key, Some(destroy)) == 0).then_some(key)))
        {
            libc::pthread_setspecific(*key, ptr::from_ref(cache).cast());
        }
    }
    cache
}
