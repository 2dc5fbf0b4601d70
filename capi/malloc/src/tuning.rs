//! `mallopt` and `malloc_trim`: when memory goes back to the system.

use core::ffi::c_int;

use tenure::__private::{self as hooks, totals, without_cancellation};
use tenure::Heap;
use tenure_capi::startup;

/// Returns 1 if the setting now holds, and 0 if tenure cannot follow it.
#[unsafe(no_mangle)]
extern "C" fn mallopt(parameter: c_int, value: c_int) -> c_int {
    // As in glibc, a negative size is a huge one.
    let bytes = usize::try_from(value).unwrap_or(usize::MAX);
    let holds = match parameter {
        libc::M_TRIM_THRESHOLD => {
            hooks::keep_idle(bytes);
            true
        }
        libc::M_MMAP_THRESHOLD => hooks::set_mapping_threshold(bytes),
        libc::M_MMAP_MAX => {
            hooks::allow_own_mappings(value > 0);
            true
        }
        // These size glibc's arenas, its fast bins and its calls to `sbrk`, and none is in use.
        libc::M_ARENA_MAX | libc::M_ARENA_TEST | libc::M_MXFAST | libc::M_TOP_PAD => true,
        libc::M_PERTURB => value == 0,
        _ => false,
    };
    holds.into()
}

/// Returns 1 if memory went back to the system.
///
/// It leaves the caches of the heaps that this thread has not pushed: holding
/// one of those would make another thread's `hpdestroy` fail.
#[unsafe(no_mangle)]
extern "C" fn malloc_trim(_pad: usize) -> c_int {
    startup::ensure();
    without_cancellation(|| {
        let before = totals().system_bytes;
        if !hooks::default_is_standard() {
            Heap::current().trim();
        }
        Heap::standard().trim();
        (totals().system_bytes < before).into()
    })
}
