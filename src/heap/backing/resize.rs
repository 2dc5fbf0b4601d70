//! Changing the length of a run that a heap has taken, and what that counts against.
//!
//! A run's *payers* are the heaps whose `held` counts it: its own and those around it, up to but
//! not including the one whose extent it lies in.

use core::sync::atomic::Ordering::Relaxed;
use core::{mem, ptr};

use super::as_owner;
use super::placed::adopt_whole;
use crate::heap::base::error::{AllocCause, AllocError};
use crate::heap::base::options::Growth;
use crate::heap::meta::heap::HeapCore;
use crate::os::memory;
use crate::space::{self, Placement, Region, Run, SLICE, resize};

/// The payers of a run, from its own heap outward.
#[derive(Clone, Copy)]
struct Payers {
    next: Option<&'static HeapCore>,
    /// The owner of the run's region, or null.
    end: *mut u8,
}

impl Iterator for Payers {
    type Item = &'static HeapCore;

    fn next(&mut self) -> Option<Self::Item> {
        let payer = self.next.filter(|&heap| as_owner(heap) != self.end)?;
        self.next = payer.config().parent;
        Some(payer)
    }
}

impl Payers {
    fn of(heap: &'static HeapCore, region: Option<&Region>) -> Self {
        let end = region.map_or(ptr::null_mut(), |region| region.owner.get());
        Self {
            next: Some(heap),
            end,
        }
    }

    fn charge(self, slices: usize) -> Result<(), AllocError> {
        for payer in self {
            if let Err(error) = payer.budget.charge(slices * SLICE) {
                let end = as_owner(payer);
                Self { end, ..self }.refund(slices);
                return Err(error);
            }
        }
        Ok(())
    }

    fn refund(self, slices: usize) {
        for payer in self {
            payer.budget.held.fetch_sub(slices * SLICE, Relaxed);
        }
    }

    /// Follows a charge for `more` slices, which the run has gained at its end if `is_longer`.
    fn settle(self, run: &mut Run, more: usize, is_longer: bool) {
        if !is_longer {
            return self.refund(more);
        }
        let mut prefaults = false;
        for payer in self {
            payer.budget.note_peak(payer.budget.held());
            prefaults |= payer.config().prefaults;
        }
        if prefaults {
            // SAFETY: these slices are ours, and hold nothing yet.
            unsafe { memory::prefault(run.start.add(run.bytes() - more * SLICE), more * SLICE) };
        }
    }
}

/// Lengthens a run of the caller's to `slices`, and returns whether nothing was in the way.
/// Its `is_zero` then speaks only of what was added.
pub(crate) fn extend(
    heap: &'static HeapCore,
    run: &mut Run,
    slices: usize,
) -> Result<bool, AllocError> {
    let (payers, more) = (Payers::of(heap, run.region), slices - run.slices);
    payers.charge(more)?;
    let limit = heap.root().config().location.addresses().end;
    let added = resize::claim_after(run, more, limit);
    if let Some(added) = &added {
        (run.slices, run.is_zero) = (slices, added.is_zero);
    }
    payers.settle(run, more, added.is_some());
    Ok(added.is_some())
}

/// The heap that retains a run as an extent of its own, which is a whole mapping.
fn retainer(heap: &'static HeapCore, run: Run) -> Option<&'static HeapCore> {
    let extent = run.region.filter(|extent| extent.is_mapping_of(run))?;
    let owner = heap.lineage().nth(Payers::of(heap, Some(extent)).count())?;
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
    run: &mut Run,
    slices: usize,
    placement: &Placement,
) -> Result<(), AllocError> {
    let (payers, more) = (Payers::of(heap, None), slices - run.slices);
    payers.charge(more)?;
    let location = heap.root().config().location;
    let is_moved = match &placement.map(location.zone(false), &location.addresses(), slices) {
        // SAFETY: the caller gives up the old addresses, and the target is new.
        Some(target) => unsafe { transfer(retainer(heap, *run), run, target) },
        None => false,
    };
    payers.settle(run, more, is_moved);
    is_moved.then_some(()).ok_or(AllocCause::OutOfMemory.into())
}

/// Makes a run the target, with its pages, and returns whether it could. If not, the target is gone.
///
/// # Safety
///
/// As for [`resize::transfer`].
unsafe fn transfer(retainer: Option<&'static HeapCore>, run: &mut Run, target: &Run) -> bool {
    let extent = retainer.and_then(|owner| Region::over(*target, as_owner(owner)));
    // SAFETY: the caller's conditions are the same. Nobody else has seen the target or its extent.
    unsafe {
        if retainer.is_some() && extent.is_none() {
            space::release(*target);
            return false;
        }
        if !resize::transfer(run, target) {
            if let Some(extent) = extent {
                extent.dissolve();
            }
            return false;
        }
    }
    let former = mem::replace(run, *target).region;
    if let (Some(owner), Some(extent), Some(former)) = (retainer, extent, former) {
        former.vacate();
        adopt_whole(owner, extent, run);
    }
    true
}

/// Gives back the end of a run, as [`resize::cut`] gave it.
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
    Payers::of(heap, end.region).refund(end.slices);
}

/// The slices that the limits leave a heap, or more if it may also have room in extents.
pub(crate) fn room(heap: &'static HeapCore) -> usize {
    let without_extents = heap
        .lineage()
        .take_while(|outer| outer.budget.extents.first().is_none());
    let room = without_extents.map(|outer| outer.budget.room()).min();
    room.unwrap_or(usize::MAX) / SLICE
}
