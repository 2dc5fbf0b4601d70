//! AddressSanitizer's manual poisoning, and LeakSanitizer's roots.

use core::ops::Range;

use super::Event;
use crate::os::sys;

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
    sys::without_signals(|| __lsan_register_root_region(bytes.start, bytes.len()));
}

/// Runs `search` at exit, ahead of LeakSanitizer, which registered earlier.
pub(crate) fn before_leak_check(search: extern "C" fn()) {
    sys::at_process_exit(search);
}

/// LeakSanitizer sees only what `malloc` gave, so this loses as many bytes of that.
#[inline(never)]
pub(crate) fn report_leak(bytes: usize) {
    // A thread of its own leaves no stack or register that still has the address.
    let _ = std::thread::spawn(move || sys::leak_from_malloc(bytes)).join();
}
