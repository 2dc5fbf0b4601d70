//! AddressSanitizer's manual poisoning, and LeakSanitizer's roots.

use core::hint::black_box;
use core::mem::MaybeUninit;
use core::ops::Range;
use core::ptr;

use super::Event;
use crate::os::keeping_errno;

// The runtime takes addresses, and follows none of them.
unsafe extern "C" {
    safe fn __asan_poison_memory_region(start: usize, length: usize);
    safe fn __asan_unpoison_memory_region(start: usize, length: usize);
    safe fn __lsan_register_root_region(start: usize, length: usize);
}

pub(crate) fn is_running() -> bool {
    true
}

pub(crate) fn tell(event: Event) {
    match event {
        Event::Mapped(bytes) => add_root(bytes),
        Event::Allowed(bytes) | Event::Allocated { bytes, .. } => {
            __asan_unpoison_memory_region(bytes.start, bytes.len());
        }
        Event::Forbidden(bytes) | Event::Freed { bytes, .. } => {
            __asan_poison_memory_region(bytes.start, bytes.len());
        }
        Event::PageOpened { .. } | Event::PageClosed { .. } | Event::Subdivided { .. } => {}
    }
}

/// Keeps what our blocks point at from counting as leaked. The runtime takes a
/// lock for this, so no handler may run meanwhile.
fn add_root(bytes: Range<usize>) {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read.
    keeping_errno(|| unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), before.as_mut_ptr());
        __lsan_register_root_region(bytes.start, bytes.len());
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
    });
}

/// Runs `search` at exit, ahead of LeakSanitizer, which registered earlier.
pub(crate) fn before_leak_check(search: extern "C" fn()) {
    // SAFETY: the call has no conditions.
    unsafe { libc::atexit(search) };
}

/// LeakSanitizer sees only what `malloc` gave, so this loses as many bytes of that.
#[inline(never)]
pub(crate) fn report_leak(bytes: usize) {
    // A thread of its own leaves no stack or register that still has the address.
    // SAFETY: the call has no conditions.
    let lose = move || _ = black_box(unsafe { libc::malloc(bytes) });
    let _ = std::thread::spawn(lose).join();
}
