//! Runs fvm's floating-point arithmetic in the default environment, whatever the host has set for the thread.
//!
//! A host may have turned traps on, chosen another rounding mode, or had denormals flushed to zero, as `-ffast-math`
//! does. Any of those could crash a conversion or change its result. So all arithmetic on floats, and all parsing and
//! printing of them, must go through this module.

use std::hint::black_box;

/// Runs `work` with no traps and default rounding. Afterwards the host's settings and exception flags are as they were.
#[inline]
pub fn in_default_environment<T>(work: impl FnOnce() -> T) -> T {
    let hosts = FloatState::get();
    if !hosts.has_default_controls() {
        FloatState::DEFAULT.set();
    }
    // The compiler does not know that arithmetic depends on the environment. This keeps it between the two changes.
    let result = black_box(black_box(work)());
    if FloatState::get() != hosts {
        hosts.set();
    }
    result
}

/// The register MXCSR. Rust's arithmetic never uses the x87 unit.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy, PartialEq, Eq)]
struct FloatState(u32);

#[cfg(target_arch = "x86_64")]
impl FloatState {
    const DEFAULT: Self = Self(0x1f80);
    const EXCEPTION_FLAGS: u32 = 0x3f;

    fn has_default_controls(self) -> bool {
        self.0 & !Self::EXCEPTION_FLAGS == Self::DEFAULT.0
    }

    fn get() -> Self {
        let mut bits = 0;
        // SAFETY: it stores four bytes to a local.
        unsafe { std::arch::asm!("stmxcsr [{}]", in(reg) &raw mut bits, options(nostack, preserves_flags)) };
        Self(bits)
    }

    fn set(self) {
        // SAFETY: the value is the default, or the one that the thread came with.
        unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &raw const self.0, options(nostack)) };
    }
}

/// The registers FPCR and FPSR.
#[cfg(target_arch = "aarch64")]
#[derive(Clone, Copy, PartialEq, Eq)]
struct FloatState(u64, u64);

#[cfg(target_arch = "aarch64")]
impl FloatState {
    const DEFAULT: Self = Self(0, 0);

    fn has_default_controls(self) -> bool {
        self.0 == Self::DEFAULT.0
    }

    fn get() -> Self {
        let (controls, flags);
        // SAFETY: it only reads two registers.
        unsafe { std::arch::asm!("mrs {}, fpcr", "mrs {}, fpsr", out(reg) controls, out(reg) flags, options(nostack)) };
        Self(controls, flags)
    }

    fn set(self) {
        // SAFETY: the values are the default, or those that the thread came with.
        unsafe { std::arch::asm!("msr fpcr, {}", "msr fpsr, {}", in(reg) self.0, in(reg) self.1, options(nostack)) };
    }
}
