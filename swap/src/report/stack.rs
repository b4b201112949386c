//! The native stack of a wait.
//!
//! Unwinding takes over 6 µs, so a thread unwinds each of its stacks only once, and notes where the return addresses
//! lay. A later wait at the same depth that finds the same addresses there has the same stack.

use std::arch::asm;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::elf::Object;
use crate::lock;

/// Thrust alone is some 30 frames deep without optimisation.
const MOST_FRAMES: usize = 64;
/// Recursion can make stacks without end. Once there are this many, only the innermost frames tell new ones apart.
const MOST_STACKS: usize = 4096;
const FEWEST_FRAMES: usize = 10;

pub struct Stack {
    /// The function in which the swap got the call.
    pub entry: &'static str,
    /// Innermost first, and without fvm's own.
    pub frames: Vec<StackFrame>,
    index: AtomicUsize,
}

/// Its file is noted at once, while that is sure to be loaded.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct StackFrame {
    pub return_address: usize,
    pub file: String,
    pub offset: usize,
    code: Option<LoadedCode>,
}

/// An object's path, and the start and the end of one of its segments.
type LoadedCode = (CString, usize, usize);

/// A stack's entry and return addresses.
type Key = (&'static str, Vec<usize>);

struct Known {
    /// Where each return address lay, and what it was.
    slots: Vec<(usize, usize)>,
    stack: Arc<Stack>,
}

thread_local!(static KNOWN: RefCell<BTreeMap<usize, Vec<Known>>> = const { RefCell::new(BTreeMap::new()) });

#[inline(never)]
pub fn with_current(entry: &'static str, then: impl FnOnce(&Arc<Stack>)) {
    let depth = stack_pointer();
    // A thread that is exiting may have lost its cache, and then its wait is not counted.
    let _ = KNOWN.try_with(|known| {
        let known = &mut *known.borrow_mut();
        let is_current = |it: &&Known| {
            // SAFETY: each slot is read only once those below it have matched, so it is in a live frame of this thread.
            let holds =
                |&(slot, address): &(usize, usize)| unsafe { (slot as *const usize).read_volatile() } == address;
            std::ptr::eq(it.stack.entry, entry) && it.slots.iter().all(holds)
        };
        if let Some(it) = known.get(&depth).and_then(|at_depth| at_depth.iter().find(is_current)) {
            return then(&it.stack);
        }
        let (stack, slots) = unwind(entry, depth);
        then(&stack);
        if let Some(slots) = slots {
            if known.values().map(Vec::len).sum::<usize>() >= MOST_STACKS {
                known.clear();
            }
            known.entry(depth).or_default().push(Known { slots, stack });
        }
    });
}

/// A local's address would not do, since AddressSanitizer keeps locals on the heap.
#[inline(always)]
fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: it only reads a register.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {}, rsp", out(reg) pointer);
        #[cfg(target_arch = "aarch64")]
        asm!("mov {}, sp", out(reg) pointer);
    }
    pointer
}

/// Returns the stack above `depth`, and its slots if all were found.
fn unwind(entry: &'static str, depth: usize) -> (Arc<Stack>, Option<Vec<(usize, usize)>>) {
    static STACKS: Mutex<BTreeMap<Key, Arc<Stack>>> = Mutex::new(BTreeMap::new());
    let most = if lock(&STACKS).len() < MOST_STACKS { MOST_FRAMES } else { FEWEST_FRAMES };
    let (mut addresses, mut slots, mut below) = (Vec::new(), Vec::new(), depth);
    let visit = |frame: &backtrace::Frame| {
        let (address, top) = (frame.ip() as usize, frame.sp() as usize);
        if top > depth && address != 0 {
            // The callee has saved its return address at the top of its frame on x86-64, and within it on AArch64.
            let words = (below.next_multiple_of(8)..top).step_by(8).rev();
            let mut words = words.take(if cfg!(target_arch = "x86_64") { 1 } else { 512 });
            // SAFETY: the word is in the callee's frame.
            let slot = words.find(|&slot| unsafe { (slot as *const usize).read_volatile() } == address);
            slots.push(slot.map(|slot| (slot, address)));
            addresses.push(address);
            below = top;
        }
        addresses.len() < most
    };
    // SAFETY: on Linux this is the C++ unwinder, which any number of threads may use at once.
    unsafe { backtrace::trace_unsynchronized(visit) };

    let key = (entry, addresses);
    let known = lock(&STACKS).get(&key).cloned();
    let stack = known.unwrap_or_else(|| {
        // Outside the lock, since a thread that holds the loader's may be about to wait for this one.
        let new = Arc::new(Stack { entry: key.0, frames: frames(&key.1), index: AtomicUsize::new(0) });
        lock(&STACKS).entry(key).or_insert(new).clone()
    });
    (stack, slots.into_iter().collect())
}

fn frames(addresses: &[usize]) -> Vec<StackFrame> {
    let objects = Object::all();
    let frame = |&return_address: &usize| {
        // One byte back is inside the call itself, and so on its line.
        let address = return_address - 1;
        let (file, base, code) = match code_at(address, &objects) {
            Some((object, _)) if object.is_fvms() => return None,
            Some((object, code)) => (object.file_name(), object.base, Some(code)),
            None => (String::new(), 0, None),
        };
        Some(StackFrame { return_address, file, offset: address - base, code })
    };
    addresses.iter().filter_map(frame).collect()
}

fn code_at(address: usize, objects: &[Object]) -> Option<(&Object, LoadedCode)> {
    objects.iter().find_map(|it| it.segment_at(address).map(|code| (it, (it.path.clone(), code.start, code.end))))
}

impl StackFrame {
    /// False if its library has been unloaded since, unless a file with the same path and layout has taken its place.
    pub fn is_still_in(&self, objects: &[Object]) -> bool {
        code_at(self.return_address - 1, objects).is_some_and(|(_, code)| Some(code) == self.code)
    }
}

impl Stack {
    /// Its place in the process's list, which it joins if it is new there.
    pub fn index_in(self: &Arc<Self>, list: &mut Vec<Arc<Self>>) -> usize {
        if !list.get(self.index.load(Relaxed)).is_some_and(|there| Arc::ptr_eq(there, self)) {
            self.index.store(list.len(), Relaxed);
            list.push(self.clone());
        }
        self.index.load(Relaxed)
    }
}
