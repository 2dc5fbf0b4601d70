//! The calls that only Linux has.

use core::ffi::{c_int, c_void};
use core::time::Duration;

pub(super) const COARSE_CLOCK: libc::clockid_t = libc::CLOCK_MONOTONIC_COARSE;

/// glibc keeps the values of the first 32 keys in the thread itself, and
/// allocates room for the others.
pub(super) const KEYS_WITHOUT_ALLOCATION: libc::pthread_key_t = 32;

pub(super) fn errno_location() -> *mut c_int {
    // SAFETY: the call has no conditions.
    unsafe { libc::__errno_location() }
}

/// A word that differs from run to run, and that a program cannot guess.
pub(crate) fn secret() -> usize {
    // SAFETY: the call has no conditions.
    let address = super::keeping_errno(|| unsafe { libc::getauxval(libc::AT_RANDOM) });
    let random = core::ptr::with_exposed_provenance::<[u64; 2]>(address as usize);
    // SAFETY: the kernel gives every process 16 random bytes at this address.
    let [low, high] = unsafe { random.read_unaligned() };
    // The C library's stack guard comes from the same bytes, so fold them.
    let product = u128::from(low | 1) * u128::from(high | 1);
    (product ^ (product >> 64)) as usize
}

/// The C library's `nanosleep` would let `pthread_cancel` end the thread in the middle of a call.
pub(super) fn sleep(time: Duration) {
    let mut left = libc::timespec {
        tv_sec: time.as_secs() as _,
        tv_nsec: time.subsec_nanos().into(),
    };
    let left = &raw mut left;
    // SAFETY: the kernel reads the time, and after a signal writes what is left of it.
    unsafe {
        while libc::syscall(libc::SYS_nanosleep, left, left) != 0
            && *errno_location() == libc::EINTR
        {}
    }
}

/// Gives whole OS pages back, leaving them mapped and zero.
///
/// # Safety
///
/// The range is a private anonymous mapping whose contents nobody needs.
pub(super) unsafe fn purge(start: *mut c_void, bytes: usize) -> bool {
    // SAFETY: the caller gives up the contents.
    unsafe { libc::madvise(start, bytes, libc::MADV_DONTNEED) == 0 }
}

/// Asks for, or declines, transparent huge pages.
pub(super) fn advise_huge_pages(start: *mut c_void, bytes: usize, wanted: bool) {
    let advice = match wanted {
        true => libc::MADV_HUGEPAGE,
        false => libc::MADV_NOHUGEPAGE,
    };
    // SAFETY: neither advice changes what memory holds.
    unsafe { libc::madvise(start, bytes, advice) };
}

fn membarrier(command: c_int) -> bool {
    // SAFETY: the call takes no pointers.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

/// Registering waits for the kernel once the process has several threads, so
/// it happens at load time. The child of a `fork` inherits it.
pub(super) fn register_barrier() -> bool {
    membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)
}

pub(super) fn barrier() -> bool {
    membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)
}

/// An address inside the main program.
pub(super) fn main_program() -> *const c_void {
    // SAFETY: the call has no conditions.
    core::ptr::without_provenance(unsafe { libc::getauxval(libc::AT_PHDR) } as usize)
}
