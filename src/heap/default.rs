//! Allocating from the calling thread's default heap.
//!
//! Under `Tenure`, what a panic allocates is the runtime's and not the entered heap's. std aborts
//! or hangs if it cannot have it, and keeps a backtrace's caches for good. So it goes to the
//! library's heap, except that a heap with no bound may serve it from blocks that it has cached.

use core::alloc::Layout;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;

use super::bump::Cursors;
use super::error::AllocError;
use super::order::{Fixed, Order, Purpose};
use super::record::{HeapCore, bar};
use super::stack::{self, default_core, unreviewed_default};
use super::standard::LIBRARY;
use crate::os::hint::rarely;

#[inline(always)]
pub(super) fn fill<F: Fixed>(layout: Layout) -> Result<NonNull<u8>, AllocError> {
    #[cold]
    #[inline(never)]
    fn after_miss<F: Fixed>(
        layout: Layout,
        heap: &'static HeapCore,
    ) -> Result<NonNull<u8>, AllocError> {
        try_again::<F>(layout, heap).map_or_else(|| fill_slowly(layout, F::ORDER), Ok)
    }

    let heap = unreviewed_default();
    match heap.try_likely(layout, F::ORDER) {
        Some(start) => Ok(start),
        None => after_miss::<F>(layout, heap),
    }
}

/// Like [`fill`], with null for any failure. Each miss is a tail call.
#[inline(always)]
pub(super) fn fill_or_null<F: Fixed>(layout: Layout) -> *mut u8 {
    #[cold]
    #[inline(never)]
    fn after_miss<F: Fixed>(layout: Layout, heap: &'static HeapCore) -> *mut u8 {
        match try_again::<F>(layout, heap) {
            Some(start) => start.as_ptr(),
            None if is_bounded::<F>(heap) => within_bounds::<F>(layout, heap),
            None => slowly(layout, F::ORDER),
        }
    }

    #[inline(never)]
    fn within_bounds<F: Fixed>(layout: Layout, heap: &'static HeapCore) -> *mut u8 {
        let is_plain = !std::thread::panicking() && heap.gate.load(Relaxed) & bar::DESERTED == 0;
        // SAFETY: the default heap has a handle, and an arena that is the default is this thread's.
        match is_plain.then(|| unsafe { heap.try_again(layout, F::ORDER) }) {
            Some(Some(start)) => start.as_ptr(),
            _ => slowly(layout, F::ORDER),
        }
    }

    #[inline(never)]
    fn slowly(layout: Layout, order: Order) -> *mut u8 {
        fill_slowly(layout, order).map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    let heap = unreviewed_default();
    match heap.try_likely(layout, F::ORDER) {
        Some(start) => start.as_ptr(),
        None => after_miss::<F>(layout, heap),
    }
}

#[inline(always)]
fn bars<F: Fixed>() -> usize {
    match F::ORDER.purpose {
        Purpose::Global => bar::BOUNDED,
        _ => 0,
    }
}

#[inline(always)]
fn is_bounded<F: Fixed>(heap: &HeapCore) -> bool {
    heap.gate.load(Relaxed) & bars::<F>() != 0
}

/// A block that the default heap has at hand, unless there is something to look into first.
#[inline(always)]
fn try_again<F: Fixed>(layout: Layout, heap: &'static HeapCore) -> Option<NonNull<u8>> {
    // SAFETY: the default heap has a handle, and an arena that is the default is this thread's.
    unsafe {
        let bits = heap.gate.load(Relaxed) & (bars::<F>() | bar::DESERTED | bar::ARENA);
        if bits == bar::ARENA {
            return Cursors::of(heap).try_fill(layout, F::ORDER);
        }
        rarely();
        (bits == 0).then(|| heap.try_lane_in_table(layout, F::ORDER))?
    }
}

#[inline(always)]
fn fill_slowly(layout: Layout, order: Order) -> Result<NonNull<u8>, AllocError> {
    let (heap, is_global) = (default_core(), order.purpose == Purpose::Global);
    // SAFETY: as in `try_again`, and the library's heap always has a handle.
    unsafe {
        if is_global && stack::is_diverted_by_panic() {
            return LIBRARY.fill_order(layout, order);
        }
        match heap.fill_slowly(layout, order) {
            Err(_) if is_global && std::thread::panicking() => LIBRARY.fill_order(layout, order),
            outcome => outcome,
        }
    }
}
