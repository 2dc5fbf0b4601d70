//! Every system call, the thread-local words and the thread-exit hook.
//!
//! # Invariants
//!
//! - Each function is async-signal-safe and preserves `errno`, unless it runs at load time.
//! - Calls that only Linux has are in `linux.rs`; `posix.rs` has their fallbacks.

pub(crate) mod barrier;
pub(crate) mod cancel;
pub(crate) mod checker;
pub(crate) mod hint;
mod load;
pub(crate) mod memory;
pub(crate) mod scope;
pub(crate) mod thread;
pub(crate) mod word;

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "posix.rs")]
mod platform;

pub(crate) use platform::secret;

/// Runs `call`, then puts `errno` back.
fn keeping_errno<R>(call: impl FnOnce() -> R) -> R {
    let errno = platform::errno_location();
    // SAFETY: the C library gives each thread an `errno` that lives as long as it does.
    let saved = unsafe { errno.read() };
    let result = call();
    // SAFETY: as above.
    unsafe { errno.write(saved) };
    result
}

/// Sleeps, and leaves `errno` alone. On Linux it is no cancellation point.
pub(crate) fn sleep(time: core::time::Duration) {
    keeping_errno(|| platform::sleep(time));
}

/// Writes `parts` to standard error as one line, and aborts.
///
/// Control characters become spaces, so that a user's text cannot break the line.
#[cold]
pub fn abort_with(parts: &[&[u8]]) -> ! {
    let mut line = [b'\n'; 400];
    let text = b"tenure: ".iter().chain(parts.iter().copied().flatten());
    let mut length = 1;
    for (slot, &byte) in line.iter_mut().zip(text.take(399)) {
        *slot = if byte.is_ascii_control() { b' ' } else { byte };
        length += 1;
    }
    // SAFETY: `length` is at most the size of `line`, and `abort` has no conditions.
    cancel::without_cancellation(|| unsafe {
        libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), length);
        libc::abort()
    })
}

/// Monotonic milliseconds, from a clock that is cheap rather than exact.
///
/// With a valid clock and pointer the call cannot fail, so it leaves `errno` alone.
#[inline]
pub(crate) fn coarse_millis() -> u64 {
    let mut now = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `now` is writable.
    unsafe { libc::clock_gettime(platform::COARSE_CLOCK, &mut now) };
    (now.tv_sec as u64).wrapping_mul(1000) + now.tv_nsec as u64 / 1_000_000
}

/// The identity of this process, which differs in the child of a `fork`.
pub(crate) fn process_id() -> u32 {
    std::process::id()
}
