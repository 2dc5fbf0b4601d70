//! The calling thread's `errno`.

use core::ffi::c_int;

use super::system;

pub(crate) const ENOMEM: c_int = libc::ENOMEM;

/// Sets the calling thread's `errno`.
#[cold]
pub fn set_errno(number: c_int) {
    // SAFETY: the C library gives each thread an `errno` that lives as long as it does.
    unsafe { system::errno_location().write(number) }
}

/// Runs `call`, then puts `errno` back.
pub(super) fn keeping_errno<R>(call: impl FnOnce() -> R) -> R {
    let errno = system::errno_location();
    // SAFETY: the C library gives each thread an `errno` that lives as long as it does.
    let saved = unsafe { errno.read() };
    let result = call();
    // SAFETY: as above.
    unsafe { errno.write(saved) };
    result
}

/// Whether the system call that just returned `result` was cut short by a signal.
pub(super) fn was_interrupted(result: isize) -> bool {
    // SAFETY: the C library gives each thread an `errno` that lives as long as it does.
    result < 0 && unsafe { system::errno_location().read() } == libc::EINTR
}
