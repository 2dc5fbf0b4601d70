//! Tells the stacks of a thread apart: its own, and those of stackful coroutines.
//!
//! Addresses here are plain numbers, and nothing is read through them. Stacks grow down.

pub(crate) use super::arch::stack_pointer as pointer;
use super::sys::is_unreadable;
pub(crate) use super::sys::stack_of_thread as of_thread;

/// Whether an unreadable page lies between two addresses that are in use. The guard page under
/// each coroutine's stack is one, so the addresses are then on different stacks.
pub(crate) fn has_guard_between(low: usize, high: usize) -> bool {
    /// No system has smaller pages.
    const PAGE: usize = 4096;
    (low / PAGE + 1..high / PAGE).any(|page| is_unreadable(page * PAGE))
}
