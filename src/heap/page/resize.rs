//! Resizing a large page, whose one block is the caller's.
//!
//! A block that grows gets *headroom*: slices of its page beyond `block_size`, which its user does
//! not know of. So whatever small steps it takes, its page changes by a fixed ratio at a time,
//! and the work is linear. The page's `is_zero` speaks of the headroom.

use super::lease::Lease;
use super::open;
use crate::heap::backing::resize as backing;
use crate::heap::base::error::{AllocCause, AllocError};
use crate::heap::base::options::{Location, Reclaim};
use crate::heap::meta::heap::HeapCore;
use crate::heap::meta::page::Page;
use crate::space::{self, Mapping, Placement, Run, SLICE, map};
use crate::sync::relaxed::raw;

/// A page grows by a quarter while it is shorter than this, and then by an eighth.
const SHORT_SLICES: usize = (1 << 20) / SLICE;

/// What a page is to become.
#[derive(Clone, Copy)]
pub(crate) struct Need {
    pub(crate) slices: usize,
    pub(crate) align: usize,
}

/// The length that a page would like, with its headroom.
fn ample(page: &Page, need: Need) -> usize {
    let parts = if page.slices() < SHORT_SLICES { 4 } else { 8 };
    (page.slices() + page.slices().div_ceil(parts)).max(need.slices)
}

fn suits_mapping(heap: &'static HeapCore, slices: usize) -> bool {
    // Low addresses are scarce, and are mapped in coarse steps.
    let is_high = matches!(
        heap.root().config().location,
        Location::Anywhere | Location::Above2G
    );
    let is_retained = heap.lineage().any(|outer| outer.config().retains);
    is_high && space::suits_growing_mapping(slices, is_retained)
}

/// Makes attempts with less and less headroom, until one does not fail. Each must pay for its length less `had`.
fn with_headroom<T>(
    page: &Page,
    need: Need,
    had: usize,
    mut attempt: impl FnMut(usize) -> Result<T, AllocError>,
) -> Result<T, AllocError> {
    // Near a limit it leaves half of the room to other blocks.
    let room = backing::room(page.heap()).saturating_sub(need.slices - had);
    let mut headroom = (ample(page, need) - need.slices).min(room / 2);
    loop {
        match attempt(need.slices + headroom) {
            Err(_) if headroom > 0 => headroom /= 4,
            outcome => return outcome,
        }
    }
}

/// Whether a page of the shared space is about to be big enough for a mapping of its own.
/// Moving it now copies less than moving it when something is in its way.
pub(crate) fn is_due_to_move(page: &Page, need: Need) -> bool {
    need.slices > page.slices()
        && page.run().region.is_some_and(|region| region.is_shared())
        && !suits_mapping(page.heap(), page.slices())
        && suits_mapping(page.heap(), ample(page, need))
}

/// Opens a page with headroom, for the successor of a block that has outgrown `page`.
pub(crate) fn open_successor(page: &Page, need: Need) -> Result<Lease, AllocError> {
    let heap = page.heap();
    with_headroom(page, need, 0, |slices| {
        let mapping = match heap.config().reclaim {
            _ if !suits_mapping(heap, slices) => Mapping::IfHuge,
            Reclaim::Immediate => Mapping::Own,
            Reclaim::Epoch => Mapping::Apart,
        };
        let align = need.align;
        open::large_in(heap, need.slices, slices, &Placement { align, mapping })
    })
}

/// Makes the page's block longer without copying it, and returns whether it could.
///
/// # Safety
///
/// The block is the caller's, and is shorter than `need`. Unless its heap is an epoch heap it may
/// move, and then its old address is not used again.
pub(crate) unsafe fn grow(page: &'static Page, need: Need) -> Result<bool, AllocError> {
    let (had, run) = (page.slices(), page.run());
    // What follows a run in its region costs no more to claim in many steps than in one.
    let mut fits = need.slices <= had || run.region.is_some() && extend(page, need.slices)?;
    if !fits && backing::is_movable(page.heap(), run) {
        // SAFETY: the caller's conditions are the same.
        let attempt =
            |slices| unsafe { Ok(extend(page, slices)? || remap(page, slices, need.align)?) };
        fits = match with_headroom(page, need, had, attempt) {
            // The system may only be unable to move pages, and then a copy will do.
            Err(error) if error.cause() == AllocCause::OutOfMemory => false,
            outcome => outcome?,
        };
    }
    if fits {
        set_block_size(page, need.slices);
    }
    Ok(fits)
}

fn extend(page: &'static Page, slices: usize) -> Result<bool, AllocError> {
    let run = &mut page.run();
    let is_longer = backing::extend(page.heap(), run, slices)?;
    if is_longer {
        adopt(page, run, page.slices());
    }
    Ok(is_longer)
}

/// # Safety
///
/// As for [`grow`], and the page's run is movable.
unsafe fn remap(page: &'static Page, slices: usize, align: usize) -> Result<bool, AllocError> {
    // A pinned reader may still be at the old address.
    if page.heap().config().reclaim == Reclaim::Epoch {
        return Ok(false);
    }
    // The lease keeps `validate` from seeing the record and the map disagree.
    let Some(lease) = Lease::try_new(page) else {
        return Ok(false);
    };
    let (run, mapping) = (&mut page.run(), Mapping::Own);
    // SAFETY: the caller gives up the old addresses.
    let outcome =
        unsafe { backing::remap(page.heap(), run, slices, &Placement { align, mapping }) };
    if outcome.is_ok() {
        adopt(page, run, 0);
    }
    lease.give_up();
    outcome.map(|()| true)
}

/// Gives the page a longer run, whose first `mapped` slices already lead to it.
fn adopt(page: &'static Page, run: &Run, mapped: usize) {
    let was_zero = page.is_zero.get() || page.block_size.get() == page.bytes();
    let start = run.start.addr().get() + mapped * SLICE;
    map::fill(start, run.slices - mapped, 0, raw(Some(page)).cast());
    page.describe(Run {
        is_zero: was_zero && run.is_zero,
        ..*run
    });
}

/// Cuts the page's block down to `slices` if it is longer, and then gives back the rest and the headroom.
///
/// # Safety
///
/// The block is the caller's, and nothing uses its other slices again.
pub(crate) unsafe fn shrink(page: &'static Page, slices: usize) {
    if slices * SLICE < page.block_size.get() {
        let mut kept = page.run();
        let end = space::resize::cut(&mut kept, slices);
        set_block_size(page, slices);
        page.describe(kept).is_zero.set(false);
        if let Some(end) = end {
            // SAFETY: the caller gives those slices up.
            unsafe { backing::give_back_end(page.heap(), end) };
        }
    }
}

fn set_block_size(page: &Page, slices: usize) {
    let change = (slices * SLICE).wrapping_sub(page.block_size.get());
    page.heap().live.add(0, change as isize);
    page.block_size.set(slices * SLICE);
}
