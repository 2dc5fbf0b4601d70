//! Getting back what a heap, and the heaps within it, hold but do not need.

use core::ptr;
use core::sync::atomic::Ordering::Relaxed;

use super::wait::Backoff;
use super::{refcount, roster, sweep};
use crate::heap::backing;
use crate::heap::base::error::{AllocCause, AllocError};
use crate::heap::base::options::Growth;
use crate::heap::meta::activity::VISITS;
use crate::heap::meta::builtin::{LIBRARY, STANDARD};
use crate::heap::meta::heap::{HEAPS, HeapCore};
use crate::scope::Scope;
use crate::space::Pause;

/// A thread that is in its lane hands it over within a call, and a request never waits for that. It tries this often.
const ROUNDS: usize = if cfg!(tenure_loom_heap) { 2 } else { 16 };

/// The attempts that a request has left.
pub(crate) struct Relief(usize);

impl Relief {
    pub(crate) fn new() -> Self {
        Self(ROUNDS)
    }

    /// After an attempt has failed, makes what room it can. Returns whether to try again.
    ///
    /// `bytes` is exactly the least that the attempt would have charged. With more, an inner heap
    /// that has just enough room would pass for the one in the way.
    #[cold]
    pub(crate) fn helps(
        &mut self,
        heap: &'static HeapCore,
        bytes: usize,
        error: AllocError,
    ) -> bool {
        let helps = error.cause().is_shortage() && self.0 > 0;
        if helps {
            self.0 = if relieve(heap, bytes, error.cause()) {
                self.0 - 1
            } else {
                0
            };
        }
        helps
    }
}

/// Repeats `attempt` for as long as [`Relief`] helps.
pub(crate) fn with_relief<T>(
    heap: &'static HeapCore,
    bytes: usize,
    mut attempt: impl FnMut() -> Result<T, AllocError>,
) -> Result<T, AllocError> {
    let mut relief = Relief::new();
    loop {
        match attempt() {
            Err(error) if relief.helps(heap, bytes, error) => {}
            outcome => return outcome,
        }
    }
}

/// Relieves whatever stands in the way of `bytes` more. Returns whether there was anything to get back.
#[cold]
#[inline(never)]
fn relieve(heap: &'static HeapCore, bytes: usize, cause: AllocCause) -> bool {
    let _pause = Pause::new();
    refcount::reclaim_retired(heap);
    if cause == AllocCause::OutOfMemory {
        return for_each_heap(None, has_slack, release_slack);
    }
    // Any number of levels may be in the way. Past one that stays full, a sweep would gain nothing.
    let mut is_any = None;
    for outer in heap.lineage() {
        if is_full(outer, bytes) {
            is_any = Some(within(outer) || is_any == Some(true));
            if is_full(outer, bytes) {
                break;
            }
        }
    }
    is_any.unwrap_or_else(|| within(heap))
}

/// Whether a heap cannot take `bytes` more from its source.
pub(crate) fn is_full(heap: &HeapCore, bytes: usize) -> bool {
    heap.config().growth == Growth::Fixed || heap.budget.room() < bytes
}

/// Releases the lanes and unused growth steps of a heap, and of those within it. Returns whether there were any.
pub(crate) fn within(outer: &'static HeapCore) -> bool {
    let _pause = Pause::new();
    let may_have_inner =
        outer.has_stepping_inner.get() || outer.has_inner.get() && has_slack(outer);
    (has_slack(outer) && release_slack(outer))
        | (may_have_inner && for_each_heap(Some(outer), has_slack, release_slack))
}

/// Like [`within`], and waits for each lane whose thread is in it.
pub(crate) fn trim(outer: &'static HeapCore) {
    let trim = |heap: &'static HeapCore, backoff| {
        sweep::and_wait(heap, backoff, &mut |_| {});
        backing::release_spare(heap);
        true
    };
    // A visit is work that others wait for, but it is no lane's, so it may wait for lanes.
    let backoff = Backoff::new();
    if outer.has_inner.get() {
        for_each_heap(Some(outer), has_slack, |inner| trim(inner, backoff));
    }
    trim(outer, backoff);
}

/// Releases the lanes that exited threads have parked, so that `held` leaves them out. In a scope it does nothing.
pub(crate) fn finish_exits(outer: &'static HeapCore) {
    let has_exited = |heap: &HeapCore| heap.lanes.has_exited.get();
    let finish = |heap: &'static HeapCore| {
        heap.lanes.has_exited.set(false);
        roster::release_parked(heap);
        true
    };
    if has_exited(outer) && Scope::current().is_normal() {
        outer.root().releases.during(|| {
            finish(outer);
            outer.has_inner.get() && for_each_heap(Some(outer), has_exited, finish)
        });
    }
}

fn has_slack(heap: &HeapCore) -> bool {
    heap.lanes.charged.load(Relaxed) > 0 || heap.budget.has_spare()
}

fn release_slack(heap: &'static HeapCore) -> bool {
    let is_in_reach = sweep::all(heap);
    backing::release_spare(heap);
    is_in_reach
}

/// Visits the `wanted` heaps that are within `outer`, or all of them. Returns whether any visit gave true.
pub(crate) fn for_each_heap(
    outer: Option<&HeapCore>,
    wanted: impl Fn(&HeapCore) -> bool,
    visit: impl Fn(&'static HeapCore) -> bool,
) -> bool {
    let is_within = |heap: &'static HeapCore| {
        outer.is_none_or(|outer| heap.lineage().skip(1).any(|above| ptr::eq(above, outer)))
    };
    let mut is_any = false;
    for heap in [&STANDARD, &LIBRARY].into_iter().chain(HEAPS.iter()) {
        if wanted(heap) {
            is_any |= pinned(heap, || is_within(heap) && visit(heap)).unwrap_or(false);
        }
    }
    is_any
}

/// Runs `visit` with a pin on whatever heap has the record now, if one has.
pub(crate) fn pinned<R>(heap: &'static HeapCore, visit: impl FnOnce() -> R) -> Option<R> {
    VISITS.note_cause();
    VISITS.during(|| {
        let result = heap.refs.try_pin().then(visit)?;
        // SAFETY: we took this pin above.
        unsafe { refcount::unpin(heap) };
        Some(result)
    })
}
