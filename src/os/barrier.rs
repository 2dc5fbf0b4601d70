//! A store-load fence split into a free half and a dear half.
//!
//! A [`light`] and a successful [`heavy`] order memory as two `SeqCst` fences would. No model can
//! check the kernel's part in that, so the models replace both halves, and check each use of them.

#[cfg(all(tenure_model, tenure_loom_heap))]
pub(crate) use modelled::{heavy, is_available, light};
#[cfg(not(all(tenure_model, tenure_loom_heap)))]
pub(crate) use real::{heavy, is_available, light};

#[cfg_attr(tenure_loom_heap, allow(dead_code, reason = "the models replace it"))]
mod real {
    use core::sync::atomic::Ordering::SeqCst;

    use crate::os::{load, sys};
    use crate::sync::plain::{compiler_fence, fence};

    /// The half for fast paths. It also orders a thread against its own handlers.
    #[inline(always)]
    pub(crate) fn light() {
        // ORDERING: SeqCst pairs with `heavy`, which interrupts this thread with a real fence.
        compiler_fence(SeqCst);
    }

    /// Whether [`heavy`] can be expected to succeed.
    pub(crate) fn is_available() -> bool {
        load::has_barrier()
    }

    /// Runs a fence on every thread of the process. Returns whether the system did so.
    #[must_use]
    pub(crate) fn heavy() -> bool {
        // ORDERING: SeqCst pairs with `light`.
        fence(SeqCst);
        is_available() && sys::barrier()
    }
}

#[cfg(all(tenure_model, tenure_loom_heap))]
mod modelled {
    use crate::sync::heap::split;
    pub(crate) use split::light;

    pub(crate) fn is_available() -> bool {
        true
    }

    #[track_caller]
    pub(crate) fn heavy() -> bool {
        split::heavy();
        true
    }
}
