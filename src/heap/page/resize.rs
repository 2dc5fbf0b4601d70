//! Resizing a large page, whose one block is the caller's.
//!
//! A block that grows gets *headroom*: slices of its page beyond `block_size`, which its user does
//! not know of. So whatever small steps it takes, its page changes by a fixed ratio at a time,
//! and the work is linear. The page's `is_zero` speaks of the headroom.

use super::lease::Lease;
use super::open;
use crate::heap::backing::{give_back_end, resize as backing};
use crate::heap::base::error::AllocError;
use crate::heap::base::options::{Location, Reclaim};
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
    /// The bytes that a move must bring along.
    pub(crate) kept: usize,
}

/// The length that a page would like, with its headroom.
fn ample(page: &Page, need: Need) -> usize {
    let parts = if page.slices() < SHORT_SLICES { 4 } else { 8 };
    (page.slices() + page.slices().div_ceil(parts)).max(need.slices)
}

/// Where a page that has grown to `slices` is to lie.
fn placement(page: &Page, slices: usize, need: &Need) -> Placement {
    let (heap, align) = (page.heap(), need.align);
    // Low addresses are scarce, and are mapped in coarse steps.
    let is_high = matches!(
        heap.root().config().location,
        Location::Anywhere | Location::Above2G
    );
    let is_retained = heap.lineage().any(|outer| outer.config().retains);
    let mapping = match heap.config().reclaim {
        _ if !(is_high && space::suits_growing_mapping(slices, is_retained)) => Mapping::IfHuge,
        Reclaim::Epoch => Mapping::Apart,
        Reclaim::Immediate if is_retained => Mapping::Own,
        Reclaim::Immediate => Mapping::Reused,
    };
    Placement { align, mapping }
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
fn is_due_to_move(page: &Page, need: Need) -> bool {
    let suits_mapping = |slices| placement(page, slices, &need).mapping != Mapping::IfHuge;
    page.run().region.is_some_and(|region| region.is_shared())
        && !suits_mapping(page.slices())
        && suits_mapping(ample(page, need))
}

/// Opens a page with headroom, for the successor of a block that has outgrown `page`.
pub(crate) fn open_successor(page: &Page, need: Need) -> Result<Lease, AllocError> {
    with_headroom(page, need, 0, |slices| {
        let placement = &placement(page, slices, &need);
        open::large_in(page.heap(), need.slices, slices, placement)
    })
}

/// Makes the page's block longer, at the cost of only what it gains. Returns whether it could.
///
/// # Safety
///
/// The block is the caller's, and is shorter than `need`. Unless its heap is an epoch heap it may
/// move, and then its old address is not used again.
pub(crate) unsafe fn grow(page: &'static Page, need: Need) -> Result<bool, AllocError> {
    let (had, is_mapping) = (page.slices(), page.run().region.is_none());
    // What follows a run in its region costs no more to claim in many steps than in one.
    let fits = need.slices <= had
        || !is_mapping && !is_due_to_move(page, need) && extend(page, need.slices)?
        || with_headroom(page, need, had, |slices| {
            // SAFETY: the caller's conditions are the same.
            Ok(is_mapping && extend(page, slices)? || unsafe { move_away(page, slices, &need) }?)
        })?;
    if fits {
        set_block_size(page, need.slices);
    }
    Ok(fits)
}

/// Like [`grow`], for when no longer run is to be had: it takes only the slices on either side.
///
/// # Safety
///
/// As for [`grow`], which has failed.
pub(crate) unsafe fn spread(page: &'static Page, need: Need) -> Result<bool, AllocError> {
    // SAFETY: the caller's conditions are the same.
    let fits = extend(page, need.slices)? || unsafe { slide(page, &need) }?;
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
/// As for [`grow`].
unsafe fn move_away(page: &'static Page, slices: usize, need: &Need) -> Result<bool, AllocError> {
    let Some(lease) = begin_move(page) else {
        return Ok(false);
    };
    let (run, placement) = (&mut page.run(), &placement(page, slices, need));
    // SAFETY: the caller gives up the old addresses.
    let outcome = unsafe {
        match backing::remap(page.heap(), run, slices, placement) {
            Ok(false) => backing::relocate(page.heap(), run, slices, need.kept, placement),
            outcome => outcome,
        }
    };
    end_move(lease, run, outcome)
}

/// # Safety
///
/// As for [`grow`].
unsafe fn slide(page: &'static Page, need: &Need) -> Result<bool, AllocError> {
    let Some(lease) = begin_move(page) else {
        return Ok(false);
    };
    let run = &mut page.run();
    // SAFETY: the caller gives up the old addresses.
    let outcome = unsafe { backing::slide(page.heap(), run, need.slices, need.kept, need.align) };
    end_move(lease, run, outcome)
}

/// Takes the lease of a page that may move. It keeps `validate` from seeing the record and the map disagree.
fn begin_move(page: &'static Page) -> Option<Lease> {
    // A pinned reader may still be at the old address.
    (page.heap().config().reclaim != Reclaim::Epoch).then_some(())?;
    Lease::try_new(page)
}

/// Gives the page its new run if the outcome says that it has one, and passes the outcome on.
fn end_move(
    lease: Lease,
    run: &Run,
    outcome: Result<bool, AllocError>,
) -> Result<bool, AllocError> {
    if matches!(outcome, Ok(true)) {
        adopt(lease.page(), run, 0);
    }
    lease.give_up();
    outcome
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
            unsafe { give_back_end(page.heap(), &end, kept.slices) };
        }
    }
}

fn set_block_size(page: &Page, slices: usize) {
    let change = (slices * SLICE).wrapping_sub(page.block_size.get());
    page.heap().live.add(0, change as isize);
    page.block_size.set(slices * SLICE);
}
