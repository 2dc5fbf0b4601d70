//! Hints to the compiler and the processor, which change nothing but speed.

/// Moves the calling branch out of the usual path's way.
#[cold]
#[inline(always)]
pub(crate) fn rarely() {}

/// Starts to bring a cache line in. Any address will do.
#[inline(always)]
pub(crate) fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it never faults.
    unsafe {
        use core::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
