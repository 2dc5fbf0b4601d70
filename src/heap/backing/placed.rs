//! Taking a run that must lie somewhere special. It costs the heap its own length and no more.

use core::sync::atomic::Ordering::Relaxed;

use super::{new_extent, prefault_if_asked};
use crate::heap::base::error::{AllocCause, AllocError};
use crate::heap::base::options::Growth;
use crate::heap::meta::heap::HeapCore;
use crate::space::{Placement, Run, SLICE};

/// Like [`take`](super::take). A run with a special placement is no part of a growth step.
#[inline]
pub(crate) fn take_placed(
    heap: &'static HeapCore,
    slices: usize,
    placement: Placement,
) -> Result<Run, AllocError> {
    match placement.is_ordinary() {
        true => super::take(heap, slices),
        false => take_special(heap, slices, &placement),
    }
}

/// A heap within another recurses through here, so each step has a small frame of its own.
fn take_special(
    heap: &'static HeapCore,
    slices: usize,
    placement: &Placement,
) -> Result<Run, AllocError> {
    if let Some(run) = placement.claim_from(&heap.budget.extents, slices) {
        return Ok(run);
    }
    if heap.config().growth == Growth::Fixed {
        return Err(AllocCause::Exhausted.into());
    }
    let held = heap.budget.charge(slices * SLICE)?;
    let outcome = match heap.config().parent {
        Some(parent) => take_special(parent, slices, placement),
        None => take_from_space(heap, slices, placement),
    };
    if outcome.is_err() {
        heap.budget.held.fetch_sub(slices * SLICE, Relaxed);
    }
    receive(heap, outcome?, held)
}

fn take_from_space(
    heap: &HeapCore,
    slices: usize,
    placement: &Placement,
) -> Result<Run, AllocError> {
    let location = heap.config().location;
    (placement.claim(location.zone(false), location.addresses(), slices))
        .ok_or(AllocCause::OutOfMemory.into())
}

/// Accepts a run from the source, with which the heap holds `held`.
fn receive(heap: &'static HeapCore, run: Run, held: usize) -> Result<Run, AllocError> {
    heap.budget.note_peak(held);
    prefault_if_asked(heap, &run);
    if !heap.config().retains {
        return Ok(run);
    }
    let extent = new_extent(heap, run)?;
    let claimed = extent.claim(run.slices);
    heap.budget.extents.append(extent);
    Ok(claimed.ok_or(AllocCause::OutOfMemory)?.0)
}
