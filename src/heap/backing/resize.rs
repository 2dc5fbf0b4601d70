//! Changing the length of a run that a heap has taken, and what that counts against.
//!
//! A run's *payers* are the heaps whose `held` counts it: its own and those around it, up to but
//! not including the one whose extent it lies in.

use core::sync::atomic::Ordering::Relaxed;

use super::as_owner;
use crate::heap::base::error::{AllocCause, AllocError};
use crate::heap::base::options::Growth;
use crate::heap::meta::heap::HeapCore;
use crate::os::memory;
use crate::space::{self, Placement, Region, Run, SLICE, resize};

fn payers(
    heap: &'static HeapCore,
    region: Option<&'static Region>,
) -> impl Iterator<Item = &'static HeapCore> {
    let owner = region.map(|region| region.owner.get());
    heap.lineage()
        .take_while(move |&outer| Some(as_owner(outer)) != owner)
}

fn refund(payers: impl Iterator<Item = &'static HeapCore>, slices: usize) {
    for payer in payers {
        payer.budget.held.fetch_sub(slices * SLICE, Relaxed);
    }
}

/// Charges for `more` slices of a run in `region`, which `lengthen` then adds at the run's end.
fn pay_for(
    heap: &'static HeapCore,
    region: Option<&'static Region>,
    more: usize,
    lengthen: impl FnOnce() -> Option<Run>,
) -> Result<Option<Run>, AllocError> {
    for (charged, payer) in payers(heap, region).enumerate() {
        if let Err(error) = payer.budget.charge(more * SLICE) {
            refund(payers(heap, region).take(charged), more);
            return Err(error);
        }
    }
    let Some(run) = lengthen() else {
        refund(payers(heap, region), more);
        return Ok(None);
    };
    for payer in payers(heap, region) {
        payer.budget.note_peak(payer.budget.held());
    }
    if payers(heap, region).any(|payer| payer.config().prefaults) {
        // SAFETY: these slices are ours, and hold nothing yet.
        unsafe { memory::prefault(run.start.add(run.bytes() - more * SLICE), more * SLICE) };
    }
    Ok(Some(run))
}

/// Lengthens a run of the caller's to `slices`, unless something is in the way.
/// The new run's `is_zero` speaks only of what was added.
pub(crate) fn extend(
    heap: &'static HeapCore,
    run: Run,
    slices: usize,
) -> Result<Option<Run>, AllocError> {
    let (more, limit) = (
        slices - run.slices,
        heap.root().config().location.addresses().end,
    );
    pay_for(heap, run.region, more, || {
        let is_zero = resize::claim_after(run, more, limit)?.is_zero;
        Some(Run {
            slices,
            is_zero,
            ..run
        })
    })
}

/// The heap that retains a run as an extent of its own, which is a whole mapping.
fn retainer(heap: &'static HeapCore, run: Run) -> Option<&'static HeapCore> {
    let extent = run.region.filter(|extent| extent.is_mapping_of(run))?;
    let owner = heap.lineage().nth(payers(heap, Some(extent)).count())?;
    let first = owner.budget.extents.first();
    let is_area = owner.budget.has_area() && first.is_some_and(|first| first.is_mapping_of(run));
    (owner.config().retains && owner.config().growth != Growth::Fixed && !is_area).then_some(owner)
}

/// Whether [`remap`] can move a run.
pub(crate) fn is_movable(heap: &'static HeapCore, run: Run) -> bool {
    run.region.is_none() || retainer(heap, run).is_some()
}

/// Like [`extend`], but has the system move the run's pages to a longer mapping.
///
/// # Safety
///
/// The run [is movable](is_movable). After a success nothing uses its old addresses.
pub(crate) unsafe fn remap(
    heap: &'static HeapCore,
    run: Run,
    slices: usize,
    placement: Placement,
) -> Result<Run, AllocError> {
    let location = heap.root().config().location;
    // SAFETY: the run is a whole mapping. The target and its extent are new, so nobody has seen them.
    let moved = pay_for(heap, None, slices - run.slices, || unsafe {
        let target = placement.map(location.zone(false), location.addresses(), slices)?;
        let Some((owner, former)) = retainer(heap, run).zip(run.region) else {
            return resize::transfer(run, target).then_some(target);
        };
        let Some(extent) = Region::over(target, as_owner(owner)) else {
            space::release(target);
            return None;
        };
        if !resize::transfer(run, target) {
            extent.dissolve();
            return None;
        }
        former.vacate();
        let claimed = extent.claim(slices);
        owner.budget.extents.append(extent);
        claimed.map(|(run, _)| run)
    })?;
    moved.ok_or(AllocCause::OutOfMemory.into())
}

/// Gives back the end of a run, as [`resize::split`] gave it.
///
/// # Safety
///
/// The slices are not used again.
pub(crate) unsafe fn give_back_end(heap: &'static HeapCore, end: Run) {
    // SAFETY: the caller gives the slices up, and they go back where they came from.
    unsafe {
        match end.region.filter(|region| !region.is_shared()) {
            Some(extent) => extent.release(end),
            None => space::release(end),
        }
    }
    refund(payers(heap, end.region), end.slices);
}

/// The slices that the limits leave a heap, or more if it may also have room in extents.
pub(crate) fn room(heap: &'static HeapCore) -> usize {
    let without_extents = heap
        .lineage()
        .take_while(|outer| outer.budget.extents.first().is_none());
    let room = without_extents.map(|outer| outer.budget.room()).min();
    room.unwrap_or(usize::MAX) / SLICE
}
