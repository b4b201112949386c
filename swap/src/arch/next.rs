//! The definitions of libc's functions that come after the swap's own: another preloaded library's, or libc's.

use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The address of libc's own `dlsym`, once any table has been filled in.
pub static LIBC_DLSYM: AtomicUsize = AtomicUsize::new(0);

#[repr(C)]
pub struct Next {
    address: AtomicUsize,
    name: *const c_char,
}

// SAFETY: the name is a constant.
unsafe impl Sync for Next {}

impl Next {
    /// 0 until its table has been filled in.
    pub fn address(&self) -> usize {
        self.address.load(Relaxed)
    }

    /// Call this once its table has been filled in.
    pub fn set(&self, address: usize) {
        self.address.store(address, Relaxed);
    }
}

/// The assembly code fills in a whole table at once. A look-up can call `free`, and an allocator's `free` can read a
/// clock, whose own look-up would then free the loader's last error a second time.
#[repr(C)]
pub struct Table<const N: usize> {
    pub rows: [Next; N],
    /// In the place of one more row, with a null name.
    end: [usize; 2],
}

impl<const N: usize> Table<N> {
    /// Each name ends in a NUL.
    pub const fn new(names: [&'static str; N]) -> Self {
        let mut rows = [const { Next { address: AtomicUsize::new(0), name: std::ptr::null() } }; N];
        let mut index = 0;
        while index < N {
            let Ok(name) = CStr::from_bytes_with_nul(names[index].as_bytes()) else { panic!("a name lacks its NUL") };
            rows[index].name = name.as_ptr();
            index += 1;
        }
        Self { rows, end: [0; 2] }
    }
}
