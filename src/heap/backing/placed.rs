//! Taking a run that must lie somewhere special. It costs the heap its own length and no more.

use core::sync::atomic::Ordering::Relaxed;

use super::{new_extent, prefault_if_asked};
use crate::heap::base::error::{AllocCause, AllocError};
use crate::heap::base::options::Growth;
use crate::heap::meta::heap::HeapCore;
use crate::space::{Placement, Region, Run, SLICE};

/// Like [`take`](super::take), but the run is no part of a growth step.
///
/// A heap within another recurses through here, so each step has a small frame of its own.
pub(crate) fn take(
    heap: &'static HeapCore,
    slices: usize,
    placement: &Placement,
) -> Result<Run, AllocError> {
    match placement.claim_from(&heap.budget.extents, slices) {
        Some(run) => Ok(run),
        None => take_from_source(heap, slices, placement),
    }
}

fn take_from_source(
    heap: &'static HeapCore,
    slices: usize,
    placement: &Placement,
) -> Result<Run, AllocError> {
    let held = charge(heap, slices)?;
    let mut outcome = match heap.config().parent {
        Some(parent) => take(parent, slices, placement),
        None => take_from_space(heap, slices, placement),
    };
    receive(heap, &mut outcome, slices, held);
    outcome
}

fn charge(heap: &HeapCore, slices: usize) -> Result<usize, AllocError> {
    match heap.config().growth {
        Growth::Fixed => Err(AllocCause::Exhausted.into()),
        Growth::By(_) => heap.budget.charge(slices * SLICE),
    }
}

pub(super) fn take_from_space(
    heap: &HeapCore,
    slices: usize,
    placement: &Placement,
) -> Result<Run, AllocError> {
    let location = heap.config().location;
    (placement.claim(location.zone(false), &location.addresses(), slices))
        .ok_or(AllocCause::OutOfMemory.into())
}

/// Acts on the source's answer to a request, with which the heap holds `held`.
fn receive(
    heap: &'static HeapCore,
    outcome: &mut Result<Run, AllocError>,
    slices: usize,
    held: usize,
) {
    let Ok(run) = outcome else {
        heap.budget.held.fetch_sub(slices * SLICE, Relaxed);
        return;
    };
    heap.budget.note_peak(held);
    prefault_if_asked(heap, run);
    if heap.config().retains {
        match new_extent(heap, *run) {
            Ok(extent) => adopt_whole(heap, extent, run),
            Err(error) => *outcome = Err(error),
        }
    }
}

/// Gives a heap a new extent, all of which stays in use as the run that it was made from.
pub(super) fn adopt_whole(heap: &HeapCore, extent: &'static Region, run: &mut Run) {
    // Nobody else has seen the extent, so the claim succeeds.
    extent.claim(run.slices);
    run.region = Some(extent);
    heap.budget.extents.append(extent);
}
