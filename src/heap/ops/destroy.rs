//! Ending a heap with all its blocks.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::stats;
use crate::heap::backing;
use crate::heap::meta::activity::VISITS;
use crate::heap::meta::counts::DESTROY_WAITS;
use crate::heap::meta::heap::{HeapCore, Stage};
use crate::heap::meta::offers;
use crate::heap::ownership::{refcount, sweep, wait};

/// Returns whether it destroyed the heap, and so took the caller's handle.
///
/// # Safety
///
/// The caller has a handle. If this succeeds, no block of the heap is used again.
pub(crate) unsafe fn try_destroy(heap: &'static HeapCore) -> bool {
    // With no handle the heap cannot be found, so a call that will fail must not take the last.
    if !has_one_handle(heap) || !can_end(heap) {
        return false;
    }
    // ORDERING: Acquire pairs with the Release in `drop_handle`.
    if (heap.refs.handles.compare_exchange(1, 0, Acquire, Relaxed)).is_err() {
        return false;
    }
    if !can_end(heap) {
        // ORDERING: Release pairs with the Acquire in `try_add_handle`.
        heap.refs.handles.store(1, Release);
        return false;
    }
    offers::withdraw(heap);
    heap.advance(Stage::Orphaned);
    // SAFETY: the handles' pin is ours now, and the caller gives up the blocks. A heap with an
    // area has no lane in use, so its pages close at once.
    unsafe {
        // A heap that served std is empty, and loses no page on the word of a statistic.
        // ORDERING: both halves pair with `note_reclaimed`, so that one of the two closes the pages.
        if !heap.has_served_global() && heap.refs.retired.fetch_or(DESTROY_WAITS, AcqRel) == 0 {
            refcount::destroy_pages(heap);
            // The area's owner may reuse it at once, so it cannot wait for a visitor's pin.
            if heap.budget.has_area() {
                backing::release_all(heap);
            }
        }
        refcount::last_sweep(heap);
    }
    true
}

/// An inner heap holds a handle, and the release of a lane or a visit may be about to end it.
fn has_one_handle(heap: &'static HeapCore) -> bool {
    let is_one = || heap.refs.is_sole_handle();
    is_one() || wait::between(&heap.root().releases, is_one) || wait::between(&VISITS, is_one)
}

/// Whether nothing needs the heap's memory. If so, and it has an area, it has no lane in use.
fn can_end(heap: &'static HeapCore) -> bool {
    live_objects(heap) <= 0
        && (!heap.has_served_global() || stats::of(heap).live_blocks == 0)
        && (!heap.budget.has_area() || sweep::and_insist(heap, &mut |_| {}) == 0)
}

/// At least as many as the objects that live. With no other handle, each count can only fall.
fn live_objects(heap: &HeapCore) -> isize {
    let counts = heap.lanes.records().map(|lane| &lane.objects);
    // ORDERING: Acquire pairs with the Release of each count's decrement, which follows the free.
    let counts = counts
        .chain([&heap.live.objects])
        .map(|count| count.load(Acquire));
    counts.fold(0, usize::wrapping_add) as isize
}
