//! Tells the stacks of a thread apart: its own, and those of stackful coroutines.
//!
//! Addresses here are plain numbers, and nothing is read through them. Stacks grow down.

use core::ops::Range;

/// The stack pointer of the calling function.
#[inline(always)]
pub(crate) fn pointer() -> usize {
    let address: usize;
    // A local variable would not do here: AddressSanitizer moves it off the stack.
    #[cfg(target_arch = "x86_64")]
    // SAFETY: this only reads a register.
    unsafe {
        core::arch::asm!("mov {}, rsp", out(reg) address, options(nomem, nostack, preserves_flags));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: this only reads a register.
    unsafe {
        core::arch::asm!("mov {}, sp", out(reg) address, options(nomem, nostack, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    {
        let local = 0_u8;
        address = core::hint::black_box(&raw const local).addr();
    }
    address
}

/// The stack that the calling thread started on. A handler must not ask, for the C library allocates.
#[cfg(target_os = "linux")]
pub(crate) fn of_thread() -> Option<Range<usize>> {
    let mut attributes = core::mem::MaybeUninit::uninit();
    let (attributes, mut low, mut size) = (attributes.as_mut_ptr(), core::ptr::null_mut(), 0);
    // SAFETY: the first call initializes the attributes if it succeeds, and the last ends them.
    let ask = || unsafe {
        (libc::pthread_getattr_np(libc::pthread_self(), attributes) == 0).then_some(())?;
        let status = libc::pthread_attr_getstack(attributes, &mut low, &mut size);
        libc::pthread_attr_destroy(attributes);
        (status == 0).then(|| low.addr()..low.addr() + size)
    };
    // For the main thread glibc reads a file.
    super::keeping_errno(|| super::cancel::without_cancellation(ask))
}

/// The stack that the calling thread started on.
#[cfg(not(target_os = "linux"))]
pub(crate) fn of_thread() -> Option<Range<usize>> {
    // SAFETY: the calling thread is live.
    unsafe {
        let high = libc::pthread_get_stackaddr_np(libc::pthread_self()).addr();
        Some(high - libc::pthread_get_stacksize_np(libc::pthread_self())..high)
    }
}

/// Whether an unreadable page lies between two addresses that are in use. The guard page under
/// each coroutine's stack is one, so the addresses are then on different stacks.
pub(crate) fn has_guard_between(low: usize, high: usize) -> bool {
    /// No system has smaller pages.
    const PAGE: usize = 4096;
    (low / PAGE + 1..high / PAGE).any(|page| is_unreadable(page * PAGE))
}

#[cfg(target_os = "linux")]
fn is_unreadable(address: usize) -> bool {
    // A request to wake and move no waiter, which only makes the kernel read the word.
    let request = libc::FUTEX_CMP_REQUEUE | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the kernel checks the address and writes nothing. The thread's `errno` is readable.
    super::keeping_errno(|| unsafe {
        libc::syscall(libc::SYS_futex, address, request, 0, 0_usize, address, 0) < 0
            && super::platform::errno_location().read() == libc::EFAULT
    })
}

#[cfg(not(target_os = "linux"))]
fn is_unreadable(_address: usize) -> bool {
    false
}
