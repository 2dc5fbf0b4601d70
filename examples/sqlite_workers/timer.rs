//! A timer whose signal handler allocates.

use std::alloc::Layout;
use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tenure::signal;

static TICKS: AtomicUsize = AtomicUsize::new(0);

/// How often the handler has allocated.
pub fn ticks() -> usize {
    TICKS.load(Relaxed)
}

extern "C" fn on_tick(_: c_int) {
    // The scope sends default allocation to the heap that was built `for_signals`.
    signal::scope(|| {
        if let Ok(block) = tenure::alloc(Layout::new::<[u64; 8]>()) {
            TICKS.fetch_add(1, Relaxed);
            // SAFETY: the block is live, and is not used again.
            unsafe { tenure::free(block) };
        }
    });
}

/// Calls `on_tick` every `micros` microseconds. Zero stops the timer.
pub fn set(micros: libc::suseconds_t) {
    let period = libc::timeval {
        tv_sec: 0,
        tv_usec: micros,
    };
    let timer = libc::itimerval {
        it_interval: period,
        it_value: period,
    };
    // SAFETY: the handler is async-signal-safe, and `timer` is readable.
    unsafe {
        libc::signal(libc::SIGALRM, on_tick as *const () as libc::sighandler_t);
        libc::setitimer(libc::ITIMER_REAL, &timer, ptr::null_mut());
    }
}
