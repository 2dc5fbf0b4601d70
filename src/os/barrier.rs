//! A store-load fence split into a free half and a dear half.
//!
//! A [`light`] and a successful [`heavy`] order memory as two `SeqCst` fences would.

use core::sync::atomic::Ordering::SeqCst;

use super::{keeping_errno, load, platform};
use crate::sync::heap::fence;
use crate::sync::plain::compiler_fence;

const MODELLED: bool = cfg!(all(tenure_model, tenure_loom_heap));

/// The half for fast paths. It also orders a thread against its own handlers.
#[inline(always)]
pub(crate) fn light() {
    // ORDERING: SeqCst pairs with `heavy`, which interrupts this thread with a real fence.
    match MODELLED {
        true => fence(SeqCst),
        false => compiler_fence(SeqCst),
    }
}

/// Whether [`heavy`] can be expected to succeed.
pub(crate) fn is_available() -> bool {
    MODELLED || load::has_barrier()
}

/// Runs a fence on every thread of the process. Returns whether the system did so.
#[must_use]
pub(crate) fn heavy() -> bool {
    // ORDERING: SeqCst pairs with `light`.
    fence(SeqCst);
    MODELLED || (load::has_barrier() && keeping_errno(platform::barrier))
}
