//! Hints that start moving a value's cache lines here from another core. They have no effect on memory.

macro_rules! hint {
    ($name:ident, $instruction:literal) => {
        #[inline(always)]
        pub fn $name<T>(value: *const T) {
            for _line in (0..size_of::<T>()).step_by(64).map(|offset| value.wrapping_byte_add(offset)) {
                #[cfg(target_arch = "x86_64")]
                // SAFETY: a prefetch cannot fault.
                unsafe {
                    std::arch::asm!(concat!($instruction, " [{}]"), in(reg) _line, options(nostack, preserves_flags, readonly))
                };
            }
        }
    };
}

hint!(for_reading, "prefetcht0");
hint!(for_writing, "prefetchw");
