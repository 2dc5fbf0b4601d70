//! Allocating for a request that can wait, and watching for the frees that it waits for.
//!
//! A watched heap has no allowance, so once relief has taken its lanes' caches, every free in it
//! reaches a page, and tells the heap's [`Demand`](crate::heap::meta::demand::Demand).
//!
//! An attempt can also fail for a passing reason, which no free ends: another call has the page or
//! the room just then, or a reader holds retired blocks back. So a watcher also tries again by the clock.

use core::alloc::Layout;
use core::iter;
use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

use super::alloc_slow;
use crate::heap::base::error::{AllocCause, AllocError};
use crate::heap::base::options::Growth;
use crate::heap::base::request::{Access, Purpose, Request};
pub(crate) use crate::heap::meta::demand::{BELL, NEWS, URGENT};
use crate::heap::meta::heap::HeapCore;
use crate::heap::ownership::relief;
use crate::os::barrier;
use crate::space::{MAX_BYTES, Region, SLICE};

/// A block, or `None` if frees may yet make room for one.
pub(crate) type Attempt = Result<Option<NonNull<u8>>, AllocError>;

/// Serves a new request of the calling thread's, unless others are in line before it.
///
/// # Safety
///
/// The caller has a handle to the heap.
#[inline]
pub(crate) unsafe fn try_at_once(heap: &'static HeapCore, bytes: usize) -> Attempt {
    match heap.demand.waiters.get() {
        // SAFETY: the condition is our own.
        0 => unsafe { attempt(heap, bytes, Access::Handle) },
        _ if !heap.admits_thread() => Err(fail(heap, AllocCause::WrongThread)),
        _ => check_fits(heap, bytes).map(|()| None),
    }
}

/// # Safety
///
/// The caller has a handle to the heap.
#[inline]
unsafe fn attempt(heap: &'static HeapCore, bytes: usize, access: Access) -> Attempt {
    let request = Request {
        purpose: Purpose::Awaited,
        is_zeroed: false,
        access,
    };
    // SAFETY: a handle gives either access, and a user has none to an arena's heap.
    match unsafe { heap.alloc_request(layout_of(heap, bytes)?, request) } {
        Ok(block) => Ok(Some(block)),
        Err(error) if error.cause().is_bound() => check_fits(heap, bytes).map(|()| None),
        Err(error) => Err(error),
    }
}

/// Counts a request as failed.
pub(crate) fn fail(heap: &HeapCore, cause: AllocCause) -> AllocError {
    heap.failed_allocs.fetch_add(1, Relaxed);
    cause.into()
}

#[inline]
fn layout_of(heap: &HeapCore, bytes: usize) -> Result<Layout, AllocError> {
    let layout = Layout::from_size_align(bytes, 1).ok();
    (layout.filter(|_| bytes <= MAX_BYTES)).ok_or_else(|| fail(heap, AllocCause::TooLarge))
}

/// The least that a heap is charged for a page with such a block.
fn charge_for(heap: &HeapCore, bytes: usize) -> Result<usize, AllocError> {
    let size = alloc_slow::padded_size(heap.config(), layout_of(heap, bytes)?);
    Ok(size.max(1).next_multiple_of(SLICE))
}

/// Fails if the request would be refused even once every block has been freed.
///
/// The extents of the lineage would still be there, each at a cost to the heaps around its own.
fn check_fits(heap: &'static HeapCore, bytes: usize) -> Result<(), AllocError> {
    let charge = charge_for(heap, bytes)?;
    for (level, outer) in heap.lineage().enumerate() {
        if has_gap(heap, level, charge) {
            return Ok(());
        }
        if outer.config().growth == Growth::Fixed {
            return Err(fail(heap, AllocCause::Exhausted));
        }
        if (outer.budget.limit()).is_some_and(|limit| kept(heap, level) + charge > limit) {
            return Err(fail(heap, AllocCause::Limit));
        }
    }
    Ok(())
}

/// The addresses of the extents at these levels of a lineage, in which the heap itself is level 0.
fn extents(heap: &'static HeapCore, levels: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    (heap.lineage().take(levels.end).skip(levels.start))
        .flat_map(|outer| outer.budget.extents.iter())
        .filter(|extent| !extent.is_vacated())
        .map(Region::addresses)
}

/// Whether an extent at `level` has `bytes` in a row that no extent of a lower level takes up.
fn has_gap(heap: &'static HeapCore, level: usize, bytes: usize) -> bool {
    let inner = || extents(heap, 0..level);
    let is_clear = |start| inner().all(|other| other.end <= start || start + bytes <= other.start);
    extents(heap, level..level + 1).any(|extent| {
        (iter::once(extent.start).chain(inner().map(|other| other.end)))
            .any(|start| extent.start <= start && start + bytes <= extent.end && is_clear(start))
    })
}

/// What the heap at `level` holds for the extents up to there. One that lies in another adds nothing.
fn kept(heap: &'static HeapCore, level: usize) -> usize {
    let cost = |at: usize| {
        let around = move || extents(heap, at + 1..level + 1);
        (extents(heap, at..at + 1))
            .filter(move |extent| !around().any(|other| other.contains(&extent.start)))
    };
    (0..=level).flat_map(cost).map(|extent| extent.len()).sum()
}

/// Has the frees in a heap ring the bell, and those in the heaps around it that are in its way.
pub(crate) struct Watch {
    heap: &'static HeapCore,
    /// How many heaps of the lineage are watched.
    levels: usize,
    /// What they had freed before the last attempt.
    seen: usize,
}

impl Watch {
    /// # Safety
    ///
    /// The heap has a handle for as long as the result lives.
    pub(crate) unsafe fn new(heap: &'static HeapCore) -> Self {
        Self {
            heap,
            levels: 0,
            seen: 0,
        }
    }

    fn watched(&self) -> impl Iterator<Item = &'static HeapCore> + use<> {
        self.heap.lineage().take(self.levels)
    }

    fn freed(&self) -> usize {
        (self.watched()).fold(0, |sum, heap| sum.wrapping_add(heap.demand.freed()))
    }

    /// Whether anything has been freed since the last attempt began.
    pub(crate) fn has_news(&self) -> bool {
        self.freed() != self.seen
    }

    /// Allocates for a waiter, on any thread. After `None`, a free that could help will be news.
    pub(crate) fn attempt(&mut self, bytes: usize) -> Attempt {
        self.widen(1);
        loop {
            self.seen = self.freed();
            // SAFETY: our maker keeps a handle.
            let block = unsafe { attempt(self.heap, bytes, Access::Block) }?;
            if block.is_some() || self.has_news() || !self.widen(self.levels_in_the_way(bytes)?) {
                return Ok(block);
            }
        }
    }

    /// Up to the heap that refuses. If none does any more, up to the last that could have.
    fn levels_in_the_way(&self, bytes: usize) -> Result<usize, AllocError> {
        let (charge, mut bounded) = (charge_for(self.heap, bytes)?, 0);
        for (levels, outer) in (1..).zip(self.heap.lineage()) {
            if relief::is_full(outer, charge) {
                return Ok(levels);
            }
            bounded = outer.capacity().map_or(bounded, |_| levels);
        }
        Ok(bounded)
    }

    /// Returns whether that is more than before.
    fn widen(&mut self, levels: usize) -> bool {
        let is_wider = levels > self.levels;
        if is_wider {
            for heap in self.heap.lineage().take(levels).skip(self.levels) {
                heap.demand.watch(heap.capacity().unwrap_or(MAX_BYTES));
            }
            self.levels = levels;
            // ORDERING: pairs with the light half in `Demand::is_watched`. Without a barrier, the
            // next attempt by the clock finds a free that has missed the watch.
            let _ = barrier::heavy();
        }
        is_wider
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.watched().for_each(|heap| heap.demand.unwatch());
    }
}
