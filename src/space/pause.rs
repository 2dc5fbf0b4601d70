//! Putting off the system calls that follow a release, until the thread's stack has unwound.
//!
//! A sweep is deep and so is a purge, and a handler's stack has no room for one on top of the other.

use core::ptr;

use crate::os::word::thread_word;

thread_word! {
    /// Null outside a pause. Otherwise one more than the slices that have been released in it.
    mod released: *const ();
}

/// Until this is dropped, the thread's releases purge nothing. No user's code may run meanwhile.
pub(crate) struct Pause {
    is_outermost: bool,
}

impl Pause {
    pub(crate) fn new() -> Self {
        let is_outermost = !Self::is_on();
        if is_outermost {
            released::set(ptr::without_provenance(1));
        }
        Self { is_outermost }
    }

    /// Whether the calling thread, or the code that a handler interrupted, is in a pause.
    #[inline]
    pub(crate) fn is_on() -> bool {
        !released::get().is_null()
    }

    /// Returns whether a pause has taken note of the release. A handler's note may be lost, which only delays a purge.
    #[inline]
    pub(super) fn puts_off(slices: usize) -> bool {
        let is_on = Self::is_on();
        if is_on {
            released::set(released::get().wrapping_byte_add(slices));
        }
        is_on
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        if self.is_outermost {
            let slices = released::get().addr() - 1;
            released::set(ptr::null());
            if slices > 0 {
                super::after_release(slices);
            }
        }
    }
}
