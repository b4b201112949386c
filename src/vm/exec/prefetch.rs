//! Asks the CPU to start fetching a value's cache lines from another core. This is only a hint, and changes no memory.

#[inline(always)]
pub fn for_writing<T>(value: &T) {
    for _line in (0..size_of::<T>()).step_by(64).map(|offset| std::ptr::from_ref(value).wrapping_byte_add(offset)) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch cannot fault.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) _line, options(nostack, preserves_flags, readonly))
        };
    }
}
