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
    if address == 0 {
        // A loader other than the kernel may leave the entry out.
        return (secret as *const ()).addr();
    }
    let random = core::ptr::with_exposed_provenance::<[u64; 2]>(address as usize);
    // SAFETY: the kernel gives every process 16 random bytes at this address.
    let [low, high] = unsafe { random.read_unaligned() };
    // The C library's stack guard comes from the same bytes, so fold them.
    let product = u128::from(low | 1) * u128::from(high | 1);
    (product ^ (product >> 64)) as usize
}

/// Sleeps until the monotonic clock reads `deadline`, or a signal arrives. Returns as the system call does.
///
/// The C library's wrapper would let `pthread_cancel` end the thread in the middle of a call.
pub(super) fn sleep_until(deadline: Duration) -> isize {
    let deadline = super::timespec(deadline);
    // SAFETY: the kernel reads the deadline, and writes no remainder for an absolute one.
    unsafe {
        libc::syscall(
            libc::SYS_clock_nanosleep,
            libc::CLOCK_MONOTONIC,
            libc::TIMER_ABSTIME,
            &raw const deadline,
            core::ptr::null_mut::<libc::timespec>(),
        ) as isize
    }
}

/// One `write` to standard error. Unlike the C library's, it is no cancellation point.
pub(super) fn write_error(bytes: &[u8]) -> isize {
    let (start, length) = (bytes.as_ptr(), bytes.len());
    // SAFETY: the kernel reads only the slice.
    unsafe { libc::syscall(libc::SYS_write, libc::STDERR_FILENO, start, length) as isize }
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
