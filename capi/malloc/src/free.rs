//! The functions that take a block and allocate nothing. Each is async-signal-safe.

use core::ffi::c_void;

use tenure::{Ptr, ffi};

#[unsafe(no_mangle)]
unsafe extern "C" fn free(block: *mut c_void) {
    // SAFETY: the caller passes null, or a live block that it does not use again.
    unsafe { ffi::free(block) }
}

/// What programs that were linked against glibc before 2.26 may call.
#[unsafe(no_mangle)]
unsafe extern "C" fn cfree(block: *mut c_void) {
    // SAFETY: as for `free`.
    unsafe { ffi::free(block) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free_sized(block: *mut c_void, _size: usize) {
    // SAFETY: as for `free`.
    unsafe { ffi::free(block) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free_aligned_sized(block: *mut c_void, _align: usize, _size: usize) {
    // SAFETY: as for `free`.
    unsafe { ffi::free(block) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn malloc_usable_size(block: Ptr<c_void>) -> usize {
    // SAFETY: the caller passes null or a live block.
    unsafe { tenure::usable_size(block) }
}
