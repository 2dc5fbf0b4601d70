//! The address space that all heaps share, in slices of 16 KiB.
//!
//! Everything here is lock-free and may be called from any handler. Inside a
//! signal or real-time scope, [`release`] makes no system call.

mod huge;
pub(crate) mod map;
mod purge;
mod region;
pub(crate) mod slab;
mod zone;

use core::ptr::NonNull;

use crate::scope::Scope;
pub use huge::{allow_own_mappings, set_mapping_threshold};
pub(crate) use purge::idle_bytes;
pub use purge::keep_idle;
#[cfg(all(tenure_model, tenure_loom_heap))]
pub(crate) use purge::slices_in_use;
pub(crate) use region::{Region, RegionList};
pub(crate) use zone::Zone;

/// The unit of address space, in bytes. Each slice is aligned to its size.
pub(crate) const SLICE: usize = 16 << 10;

/// The size of a transparent huge page, where OS pages have 4 KiB.
pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// The most bytes that one request may ask for, so that its slices fit a `u32`.
pub(crate) const MAX_BYTES: usize = 1 << 44;

/// Adjacent slices with one owner.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub(crate) start: NonNull<u8>,
    pub(crate) slices: usize,
    /// Where it goes back to. A run without one is a mapping of its own, or a user's area.
    pub(crate) region: Option<&'static Region>,
    pub(crate) is_zero: bool,
}

impl Run {
    pub(crate) fn bytes(self) -> usize {
        self.slices * SLICE
    }

    /// The first `slices` of the run, and the rest if there is any.
    pub(crate) fn split(self, slices: usize) -> (Self, Option<Self>) {
        let rest = (self.slices > slices).then(|| Self {
            // SAFETY: the offset is inside the run.
            start: unsafe { self.start.add(slices * SLICE) },
            slices: self.slices - slices,
            ..self
        });
        (Self { slices, ..self }, rest)
    }
}

/// How a run will come back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Return {
    Whole,
    InParts,
}

/// Takes a run of `slices`, which is above zero.
pub(crate) fn claim(zone: Zone, slices: usize, comes_back: Return) -> Option<Run> {
    if huge::is_wanted(slices) && comes_back == Return::Whole {
        let mapping = zone.map(slices).map(|run| Run { slices, ..run });
        // A low threshold can use up the system's count of mappings.
        if mapping.is_some() || slices * SLICE > huge::HIGHEST_THRESHOLD {
            return mapping;
        }
    }
    zone.claim(slices).map(|(run, newly_dirty)| {
        purge::note_claim(slices, newly_dirty);
        run
    })
}

/// Gives a run back.
///
/// # Safety
///
/// The run came from [`claim`], is part of one that comes back in parts, or is a whole
/// mapping. It is not used again.
pub(crate) unsafe fn release(run: Run) {
    let may_call_system = Scope::current().is_normal();
    // SAFETY: the caller gives the run up, and a run without a region is a whole mapping.
    unsafe {
        match run.region {
            Some(region) => {
                region.release(run);
                purge::note_release(run.slices);
            }
            None if may_call_system => huge::unmap(run),
            None => huge::unmap_later(run),
        }
    }
    if may_call_system {
        catch_up();
    }
}

/// Makes the system calls that are due.
pub(crate) fn catch_up() {
    huge::unmap_waiting();
    purge::if_due();
}

/// Returns every free slice to the system.
pub(crate) fn trim() {
    huge::unmap_waiting();
    purge::all();
}
