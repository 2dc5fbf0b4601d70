//! Every system call, the thread-local words and the thread-exit hook.
//!
//! # Invariants
//!
//! - Each function is async-signal-safe and preserves `errno`, unless it runs at load time or says otherwise.
//! - Calls that only Linux has are in `linux.rs`; `posix.rs` has their fallbacks.

pub(crate) mod barrier;
pub(crate) mod cancel;
pub(crate) mod checker;
pub(crate) mod hint;
mod load;
pub(crate) mod memory;
pub(crate) mod scope;
pub(crate) mod stack;
pub(crate) mod thread;
pub(crate) mod tls;
pub(crate) mod word;

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "posix.rs")]
mod platform;

use core::time::Duration;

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

/// Whether the system call that just returned `result` was cut short by a signal.
fn was_interrupted(result: isize) -> bool {
    // SAFETY: the C library gives each thread an `errno` that lives as long as it does.
    result < 0 && unsafe { platform::errno_location().read() } == libc::EINTR
}

/// Sleeps, however often signals interrupt. On Linux it is no cancellation point.
///
/// It keeps to a deadline, because the remainder that `nanosleep` reports can grow at each restart.
pub(crate) fn sleep(time: Duration) {
    keeping_errno(|| {
        let deadline = now().saturating_add(time);
        while was_interrupted(platform::sleep_until(deadline)) && now() < deadline {}
    });
}

/// Writes to standard error, as far as it takes the bytes. On Linux it is no cancellation point.
pub(crate) fn write_error(mut bytes: &[u8]) {
    keeping_errno(|| {
        while !bytes.is_empty() {
            match platform::write_error(bytes) {
                written @ 1.. => bytes = bytes.get(written as usize..).unwrap_or_default(),
                result if was_interrupted(result) => {}
                _ => break,
            }
        }
    });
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
    // The program's handler for `SIGABRT` may reach a cancellation point.
    cancel::without_cancellation(|| {
        write_error(line.get(..length).unwrap_or_default());
        // SAFETY: the call has no conditions.
        unsafe { libc::abort() }
    })
}

#[inline]
fn timespec(time: Duration) -> libc::timespec {
    libc::timespec {
        tv_sec: time.as_secs().min(i64::MAX as u64) as _,
        tv_nsec: time.subsec_nanos().into(),
    }
}

/// With a valid clock and pointer the call cannot fail, so it leaves `errno` alone.
#[inline]
fn read_clock(clock: libc::clockid_t) -> libc::timespec {
    let mut now = timespec(Duration::ZERO);
    // SAFETY: `now` is writable.
    unsafe { libc::clock_gettime(clock, &mut now) };
    now
}

/// The monotonic clock.
fn now() -> Duration {
    let now = read_clock(libc::CLOCK_MONOTONIC);
    Duration::from_secs(now.tv_sec as u64).saturating_add(Duration::from_nanos(now.tv_nsec as u64))
}

/// Monotonic milliseconds, from a clock that is cheap rather than exact.
#[inline]
pub(crate) fn coarse_millis() -> u64 {
    let now = read_clock(platform::COARSE_CLOCK);
    (now.tv_sec as u64).wrapping_mul(1000) + now.tv_nsec as u64 / 1_000_000
}

/// The identity of this process, which differs in the child of a `fork`.
pub(crate) fn process_id() -> u32 {
    std::process::id()
}
