//! Lanes that exiting threads leave as they are, for anyone to adopt.
//!
//! An exiting thread normally empties its lanes. But it holds each lane while it does, and an
//! allocation never waits, so a heap that cannot grow would refuse what fits. In such a heap the
//! thread *abandons* its lane instead: one compare-and-swap puts a sentinel in the lane's `owner`.
//! Before that step a taker can get the lane from the thread, and after it anyone can *adopt* it.
//! A new thread, a sweep and a look at the heap's size all do.
//!
//! The sentinel is the tagged address of the lane's *anchor*: the outermost heap with a budget that
//! the lane counts against. That is how a heap finds the lanes of other heaps that share its budget.
//!
//! # Invariants
//!
//! - An abandoned lane is held, as a bound one is. So it pins its heap, which keeps the anchor alive.
//! - Only a heap with a handle has abandoned lanes: its last sweep adopts them.
//! - An anchor's count is never less than the lanes that name it.

use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::activity::EXITS;
use super::config::{Growth, Location};
use super::lane::{LANES, Lane};
use super::record::{HeapCore, Stage};
use crate::scope::Scope;
use crate::sync::relaxed::raw;

/// The low bits of a sentinel. A thread's address ends in `00`, and a request in `1`.
const TAG: usize = 0b10;

/// Whether a lane's `owner` word says that it is abandoned.
#[inline]
pub(super) fn is_sentinel(word: *mut ()) -> bool {
    word.addr() & 0b11 == TAG
}

impl Lane {
    /// Abandons the lane, if its heap may refuse to grow and `is_ours` holds of its `owner`.
    pub(super) fn try_abandon(&self, is_ours: impl Fn(*mut ()) -> bool) -> bool {
        // A taker may get the lane at any moment, and its heap may then end.
        let heap = self.heap();
        if !is_ours(self.owner.load(Relaxed)) || !heap.try_pin() {
            return false;
        }
        let is_abandoned = heap.anchor().is_some_and(|anchor| {
            anchor.abandoned_lanes.fetch_add(1, Relaxed);
            // ORDERING: Release pairs with the Acquire in `adopt`, which then sees the stock.
            // Acquire pairs with the Release in `Ticket::request`: after the request of the heap's
            // last sweep we see its stage, and before it the sweep will see the sentinel.
            // No model can fail without the Acquire, for with a barrier that sweep gets the lane anyway.
            let swapped = self.owner.fetch_update(AcqRel, Acquire, |word| {
                (is_ours(word) && heap.stage() == Stage::Live).then(|| anchor.sentinel())
            });
            if swapped.is_err() {
                anchor.abandoned_lanes.fetch_sub(1, Relaxed);
            }
            swapped.is_ok()
        });
        // SAFETY: we took this pin above.
        unsafe { heap.unpin() };
        is_abandoned
    }

    /// Returns whether the lane was abandoned, in which case the caller now holds it.
    /// This is safe on any record, whatever heap has it by now.
    pub(super) fn try_adopt(&self) -> bool {
        let word = self.owner.load(Relaxed);
        is_sentinel(word) && self.adopt(word)
    }

    #[cold]
    fn adopt(&self, sentinel: *mut ()) -> bool {
        let none = ptr::null_mut();
        // ORDERING: Acquire pairs with the Release in `try_abandon`.
        if (self
            .owner
            .compare_exchange(sentinel, none, Acquire, Relaxed))
        .is_err()
        {
            return false;
        }
        // SAFETY: a sentinel is a tagged record, which is never unmapped.
        let anchor = unsafe { &*sentinel.map_addr(|word| word & !TAG).cast::<HeapCore>() };
        anchor.abandoned_lanes.fetch_sub(1, Relaxed);
        // The next drain gives back what the thread had cached.
        self.poke();
        true
    }
}

impl HeapCore {
    fn sentinel(&self) -> *mut () {
        raw(Some(self)).cast::<()>().map_addr(|heap| heap | TAG)
    }

    /// Whether the heap may refuse to grow while the system has memory.
    fn is_bounded(&self) -> bool {
        let config = self.config();
        self.supply.limit().is_some()
            || config.growth == Growth::Fixed
            || config.location != Location::Anywhere
    }

    /// `None` if nothing but the system bounds the heap.
    fn anchor(&'static self) -> Option<&'static Self> {
        let has_budget = |heap: &&Self| heap.is_bounded() || heap.config().soft_limit.is_some();
        (self.lineage().any(Self::is_bounded)).then(|| self.lineage().filter(has_budget).last())?
    }

    /// Empties the abandoned lanes of every heap that shares a budget with this one.
    pub(super) fn empty_abandoned_lanes(&'static self) {
        for anchor in self.lineage() {
            if anchor.abandoned_lanes.load(Relaxed) > 0 {
                EXITS.during(|| anchor.empty_anchored_lanes());
            }
        }
    }

    #[cold]
    fn empty_anchored_lanes(&self) {
        let sentinel = self.sentinel();
        for lane in LANES.iter() {
            if lane.owner.load(Relaxed) == sentinel && lane.adopt(sentinel) {
                // SAFETY: adopting left us holding the lane.
                unsafe { lane.release() };
            }
        }
    }

    /// Makes `held` leave out what exited threads had cached. Inside a scope it does nothing.
    pub(super) fn finish_exits(&'static self) {
        if Scope::current().is_normal() {
            self.empty_abandoned_lanes();
        }
    }
}
