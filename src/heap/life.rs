//! A heap's life: handles, pins, orphaning, destruction and the end.
//!
//! The last handle sweeps the heap, so that no thread keeps a lane of it. From
//! then on each free drains its own block, and the last page ends the heap.

use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::activity::{EXITS, REPORTS};
use super::bump::Cursors;
use super::lane::LANES;
use super::record::{HEAPS, HeapCore, Stage, bar};
use super::retired;
use crate::os::{self, barrier};
use crate::scope::Scope;
use crate::space;
use crate::sync::heap::{note_read, note_write};
use crate::sync::plain::AtomicPtr;
use crate::sync::relaxed::raw;

/// In `retired`: the heap was destroyed, and is doomed once its retired blocks are freed.
const DOOM_WAITS: usize = 1 << (usize::BITS - 1);

/// Pinned heaps whose last sweep was cut short by a real-time scope.
static UNSWEPT: AtomicPtr<HeapCore> = AtomicPtr::new(ptr::null_mut());

impl HeapCore {
    /// Adds a pin to a heap that the caller keeps alive.
    pub(super) fn pin(&self) {
        self.pins.fetch_add(1, Relaxed);
    }

    /// Pins whatever heap has the record now.
    pub(super) fn try_pin(&self) -> bool {
        // ORDERING: Acquire pairs with the Release in `open`, and shows the attributes.
        self.pins
            .fetch_update(Acquire, Relaxed, |pins| (pins > 0).then(|| pins + 1))
            .is_ok()
    }

    /// # Safety
    ///
    /// The caller gives up a pin that it holds.
    pub(super) unsafe fn unpin(&'static self) {
        // ORDERING: each Release pairs with the last one's Acquire: all use of the heap is over.
        if self.pins.fetch_sub(1, AcqRel) == 1 {
            // SAFETY: that was the last pin.
            unsafe { self.end() };
        }
    }

    /// Gives a configured record its first handle.
    pub(super) fn open(&self) {
        // ORDERING: Release pairs with the Acquire in `try_pin` and in `try_add_handle`.
        self.pins.store(1, Release);
        self.handles.store(1, Release);
    }

    /// Adds a handle to a heap that has one.
    #[inline]
    pub(super) fn add_handle(&self) {
        if self.handles.fetch_add(1, Relaxed) > isize::MAX as usize {
            os::abort_with(&[b"a heap's count of handles overflowed"]);
        }
    }

    /// Adds a handle to whatever heap has the record now, if it has one.
    pub(super) fn try_add_handle(&self) -> bool {
        let add = |handles| {
            (1..isize::MAX as usize)
                .contains(&handles)
                .then(|| handles + 1)
        };
        // ORDERING: Acquire pairs with the Release in `open`, and shows the attributes.
        let added = self.handles.fetch_update(Acquire, Relaxed, add);
        added.inspect(|_| note_read(self)).is_ok()
    }

    /// # Safety
    ///
    /// The caller gives up a handle that it holds.
    #[inline]
    pub(super) unsafe fn drop_handle(&'static self) {
        // ORDERING: each Release pairs with the last one's Acquire, whose sweep must see every binding.
        if self.handles.fetch_sub(1, AcqRel) == 1 {
            // The heap may get no more frees, so its last blocks would never make a batch.
            if self.has_retired() && Scope::current().is_normal() {
                retired::reclaim();
            }
            self.advance(Stage::Orphaned);
            // SAFETY: the handles' pin is ours now.
            unsafe { self.last_sweep() };
        }
    }

    fn advance(&self, stage: Stage) {
        // ORDERING: Release pairs with the Acquire in `stage`.
        self.stage.store(stage as u8, Release);
    }

    /// Sweeps a heap that has no handle, and gives up one of the caller's pins.
    #[cold]
    unsafe fn last_sweep(&'static self) {
        if self.is_arena() {
            // SAFETY: the `Arena` and each thread that entered it held a handle, so all are done.
            unsafe { Cursors::of(self).recycle(0) };
        }
        self.release_spare();
        let may_retry = barrier::is_available() && matches!(Scope::current(), Scope::Realtime(_));
        // ORDERING: Acquire pairs with the store in `catch_up`, which has then read the link.
        // No model checks it, because the heap's models have no real-time scope.
        if self.sweep(|_| {}) || !may_retry || self.is_unswept.swap(true, Acquire) {
            // SAFETY: the caller gives up a pin.
            return unsafe { self.unpin() };
        }
        // ORDERING: Release pairs with the Acquire in `catch_up`, which then sees the link.
        // No model checks it, because the heap's models have no real-time scope.
        let _ = UNSWEPT.fetch_update(Release, Relaxed, |top| {
            // SAFETY: records are never unmapped.
            self.next_unswept.set(unsafe { top.as_ref() });
            Some(raw(Some(self)))
        });
    }

    /// Ends the heap with all its blocks. Returns whether it did, and so took the caller's handle.
    ///
    /// # Safety
    ///
    /// The caller has a handle. If this succeeds, no block of the heap is used again.
    pub(super) unsafe fn try_destroy(&'static self) -> bool {
        // With no handle the heap cannot be found, so a call that will fail must not take the last.
        if !self.has_one_handle() || !self.can_end() {
            return false;
        }
        // ORDERING: Acquire pairs with the Release in `drop_handle`.
        if (self.handles.compare_exchange(1, 0, Acquire, Relaxed)).is_err() {
            return false;
        }
        if !self.can_end() {
            // ORDERING: Release pairs with the Acquire in `try_add_handle`.
            self.handles.store(1, Release);
            return false;
        }
        self.advance(Stage::Orphaned);
        // A heap that served std is empty, and is not doomed on the word of a statistic.
        // ORDERING: both halves pair with `note_reclaimed`, so that one of the two dooms the heap.
        if !self.has_served_global() && self.retired.fetch_or(DOOM_WAITS, AcqRel) == 0 {
            self.advance(Stage::Doomed);
            if self.supply.has_area() {
                // The area's owner may reuse it at once, so it cannot wait for a report's pin.
                self.sweep(|_| {});
                // SAFETY: with no handle and no block, nobody else can get an idle lane.
                // So that sweep held each of them, and closed every page.
                unsafe { self.release_supply() };
            }
        }
        // SAFETY: the handles' pin is ours now.
        unsafe { self.last_sweep() };
        true
    }

    /// Whether the caller's handle is the only one.
    pub(crate) fn is_sole_handle(&self) -> bool {
        // ORDERING: Acquire pairs with the Release in `drop_handle`. No model can fail without it
        // in `destroy`, because `can_end` would only read stale counts, and `destroy` be refused.
        self.handles.load(Acquire) == 1
    }

    /// An inner heap holds a handle, and an exit or a report may be about to end it.
    fn has_one_handle(&self) -> bool {
        let is_one = || self.is_sole_handle();
        is_one() || EXITS.between(is_one) || REPORTS.between(is_one)
    }

    /// Whether nothing needs the heap's memory. If so, and it has an area, its lanes are left idle.
    fn can_end(&'static self) -> bool {
        let is_needed = || {
            self.live_objects_bound() > 0
                || (self.has_served_global() && self.sum_of_lanes().live_blocks > 0)
        };
        // The counts lag behind remote frees until the lanes are drained.
        !EXITS.between(|| is_needed() && (self.sweep(|_| {}), is_needed()).1)
            && (!self.supply.has_area() || self.idle_lanes())
    }

    pub(super) fn has_served_global(&self) -> bool {
        self.gate.load(Relaxed) & bar::NEW_TO_GLOBAL == 0
    }

    /// At least as many as the objects that live.
    fn live_objects_bound(&self) -> isize {
        // ORDERING: Acquire pairs with the Release in `note_retired`. No model can fail without
        // it, because it guards a read-modify-write, which loom never lets read a stale value.
        let retired = self.retired_objects.load(Acquire) as isize;
        self.lanes().map(|lane| lane.objects.get()).sum::<isize>() - retired
    }

    pub(super) fn has_retired(&self) -> bool {
        self.retired.load(Relaxed) & !DOOM_WAITS != 0
    }

    /// Counts a live block that is about to be retired.
    pub(super) fn note_retired(&self, is_object: bool) {
        if self.retired.fetch_add(1, Relaxed) == 0 {
            self.pin();
        }
        if is_object {
            // ORDERING: Release pairs with the Acquire in `live_objects_bound`, after which
            // `try_destroy` sees the count above. No model can fail without it, because that is a
            // read-modify-write, which loom never lets read a stale value.
            self.retired_objects.fetch_add(1, Release);
        }
    }

    /// Counts a retired block that has been freed.
    ///
    /// # Safety
    ///
    /// [`Self::note_retired`] counted the block.
    pub(super) unsafe fn note_reclaimed(&'static self) {
        // ORDERING: both halves pair with `try_destroy`, and with the other reclaimers.
        let before = self.retired.fetch_sub(1, AcqRel);
        // SAFETY: the last retired block gives up the pin that they shared.
        unsafe {
            if before == 1 {
                self.unpin();
            } else if before == DOOM_WAITS + 1 {
                self.advance(Stage::Doomed);
                self.last_sweep();
            }
        }
    }

    #[cold]
    unsafe fn end(&'static self) {
        note_write(self);
        // `lanes` reads each link before it yields the lane that holds it.
        self.lanes().for_each(|lane| LANES.give_back(lane));
        let parent = self.config().parent;
        // SAFETY: with no pin left the heap has no page, and nothing can reach it.
        unsafe {
            self.extension().release();
            self.release_supply();
        }
        HEAPS.give_back(self);
        if let Some(parent) = parent {
            // SAFETY: a heap holds a handle to its parent.
            unsafe { parent.drop_handle() };
        }
    }
}

/// Does what signal and real-time scopes have put off. Inside one, it does nothing.
pub(crate) fn catch_up() {
    if !Scope::current().is_normal() {
        return;
    }
    if !UNSWEPT.load(Relaxed).is_null() {
        // ORDERING: Acquire pairs with the Release in `last_sweep`. No model checks it, because
        // the heap's models have no real-time scope, and so never fill the list.
        // SAFETY: records are never unmapped.
        let mut next = unsafe { UNSWEPT.swap(ptr::null_mut(), Acquire).as_ref() };
        while let Some(heap) = next {
            next = heap.next_unswept.get();
            // ORDERING: Release pairs with the swap in `last_sweep`, which may then write the link.
            // No model checks it, because none fills the list.
            heap.is_unswept.store(false, Release);
            // SAFETY: the list held a pin.
            unsafe { heap.last_sweep() };
        }
    }
    space::catch_up();
}
