//! Installing handlers and sending signals to the calling thread.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::ffi::c_int;
use std::time::Duration;
use std::{mem, ptr};

/// Other signals may interrupt `handler`, and nothing saves `errno` for it.
pub fn install(signal: c_int, handler: extern "C" fn(c_int)) {
    install_address(signal, handler as usize, libc::SA_RESTART);
}

pub fn install_address(signal: c_int, handler: usize, flags: c_int) {
    // SAFETY: zero is a valid `sigaction`, and callers pass a handler that fits the flags.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handler, flags);
        assert_eq!(libc::sigaction(signal, &action, ptr::null_mut()), 0);
    }
}

/// Runs `handler` now, as the handler of a signal.
pub fn run_as_handler(handler: extern "C" fn(c_int)) {
    install(libc::SIGUSR1, handler);
    // SAFETY: the signal has a handler.
    assert_eq!(unsafe { libc::raise(libc::SIGUSR1) }, 0);
}

/// Signals the thread that made it, until it is dropped.
pub struct Timer(libc::timer_t);

impl Timer {
    pub fn every(period: Duration, signal: c_int) -> Self {
        Self::start(period, period, signal)
    }

    pub fn once(delay: Duration, signal: c_int) -> Self {
        Self::start(delay, Duration::ZERO, signal)
    }

    fn start(delay: Duration, period: Duration, signal: c_int) -> Self {
        let time = |span: Duration| libc::timespec {
            tv_sec: 0,
            tv_nsec: span.subsec_nanos().into(),
        };
        let times = libc::itimerspec {
            it_value: time(delay),
            it_interval: time(period),
        };
        let mut timer = ptr::null_mut();
        // SAFETY: zero is a valid `sigevent`, and each pointer is to a local.
        unsafe {
            let mut event: libc::sigevent = mem::zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_notify_thread_id = libc::gettid();
            event.sigev_signo = signal;
            assert_eq!(
                libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer),
                0
            );
            assert_eq!(libc::timer_settime(timer, 0, &times, ptr::null_mut()), 0);
        }
        Self(timer)
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: the timer is live.
        unsafe { libc::timer_delete(self.0) };
    }
}
