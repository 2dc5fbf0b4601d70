//! The ways to get a lane for one call, and to reach every lane of a heap.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::error::{AllocCause, AllocError};
use super::lane::{LANES, Lane, NO_LANE};
use super::order::Access;
use super::patience::Patience;
use super::record::HeapCore;
use super::thread::{Thread, Ticket};
use super::{stack, watch};
use crate::os::barrier;
use crate::scope::Scope;
use crate::sync::heap::{note_read, note_write};
use crate::sync::relaxed::raw;

/// The use of a lane until this is dropped.
pub(super) struct Hold {
    pub(super) lane: &'static Lane,
    /// The thread, if the lane is bound to it rather than borrowed.
    thread: Option<&'static Thread>,
}

impl Hold {
    /// Any lane of a heap: the thread's own if it can be, and otherwise a borrowed one.
    #[inline]
    pub(super) fn any(heap: &'static HeapCore, access: Access) -> Result<Self, AllocError> {
        if let Some(thread) = Thread::at_rest() {
            let lane = thread.lane_in(heap.slot());
            if thread.enter(lane) && lane.id.get() == heap.id() {
                return Ok(Self {
                    lane,
                    thread: Some(thread),
                });
            }
            thread.leave_and_yield(lane);
        }
        Self::bind_or_borrow(heap, access)
    }

    #[cold]
    fn bind_or_borrow(heap: &'static HeapCore, access: Access) -> Result<Self, AllocError> {
        let binds = access == Access::Handle && !heap.must_lend() && !watch::IS_ON;
        let thread = binds
            .then(|| Thread::at_rest().or_else(Thread::register))
            .flatten();
        if let Some(thread) = thread {
            let _ = thread.enter(&NO_LANE);
            thread.evict(heap.slot());
        }
        let lane = heap.borrow_lane();
        match (thread, lane) {
            (Some(thread), Ok(lane)) => thread.bind(heap.slot(), lane),
            (Some(thread), Err(_)) => thread.leave(),
            (None, _) => {}
        }
        // The lane may have been taken from this thread to tell it that it has left the heap.
        stack::review();
        Ok(Self {
            lane: lane?,
            thread,
        })
    }

    /// This lane, if it is the thread's own or idle. It has a live block.
    #[inline]
    pub(super) fn of(lane: &'static Lane) -> Option<Self> {
        if let Some(thread) = Thread::at_rest().filter(|thread| thread.is_named_by(lane)) {
            if thread.enter(lane) {
                return Some(Self {
                    lane,
                    thread: Some(thread),
                });
            }
            thread.leave_and_yield(lane);
        }
        lane.try_hold().then(|| Self { lane, thread: None })
    }

    /// Takes a lane from whichever thread it is bound to, unless that thread is in it.
    pub(super) fn take(lane: &'static Lane) -> Option<Self> {
        let mut ticket = Ticket::new();
        ticket.request(lane);
        ticket.fence();
        ticket.redeem(lane).then(|| Self { lane, thread: None })
    }

    /// This lane of a heap that the caller keeps alive, by whatever means.
    pub(super) fn seize(lane: &'static Lane) -> Option<Self> {
        lane.try_hold()
            .then(|| Self { lane, thread: None })
            .or_else(|| Self::take(lane))
    }

    pub(super) fn is_bound(&self) -> bool {
        self.thread.is_some()
    }
}

impl Drop for Hold {
    #[inline]
    fn drop(&mut self) {
        match self.thread {
            Some(thread) => thread.leave_and_yield(self.lane),
            // SAFETY: we hold the lane, and it is not bound.
            None => unsafe { self.lane.release() },
        }
    }
}

impl HeapCore {
    /// The lanes of a heap that the caller keeps alive.
    pub(super) fn lanes(&self) -> impl Iterator<Item = &'static Lane> + use<> {
        // ORDERING: Acquire pairs with the Release in `add_lane`, and shows the lane's fields.
        // SAFETY: lanes are never unmapped.
        let first = unsafe { self.first_lane.load(Acquire).as_ref() };
        core::iter::successors(first, |lane| {
            note_read(&lane.next);
            lane.next.get()
        })
    }

    /// Whether lanes are never bound. To return an area, `destroy` must be able to get every lane.
    fn must_lend(&self) -> bool {
        self.config().is_sealed() || (self.supply.has_area() && !barrier::is_available())
    }

    /// Holds each lane once, which leaves it idle. Returns whether it got them all.
    pub(super) fn idle_lanes(&self) -> bool {
        let mut patience = Patience::new();
        self.lanes()
            .all(|lane| patience.retry(|| Hold::seize(lane)).is_some())
    }

    fn borrow_lane(&'static self) -> Result<&'static Lane, AllocError> {
        self.lanes()
            .find(|lane| lane.try_hold() || lane.try_adopt())
            .map_or_else(|| self.add_lane(), Ok)
    }

    /// Makes a lane, which the caller then holds.
    pub(super) fn add_lane(&'static self) -> Result<&'static Lane, AllocError> {
        let lane = match self.config().is_sealed() && !Scope::current().is_normal() {
            true => LANES.take_mapped().ok_or(AllocCause::Busy)?,
            false => LANES.take().ok_or(AllocCause::OutOfMemory)?,
        };
        lane.begin(self);
        // ORDERING: Release pairs with the Acquire in `lanes`. Acquire pairs with the Release in
        // `sweep`: if that missed this lane, its holder sees the heap's new stage.
        let _ = self.first_lane.fetch_update(AcqRel, Acquire, |first| {
            note_write(&lane.next);
            // SAFETY: lanes are never unmapped.
            lane.next.set(unsafe { first.as_ref() });
            Some(raw(Some(lane)))
        });
        Ok(lane)
    }

    /// Has every lane drained and tidied, and shows `visit` those that it gets to hold.
    /// The others' holders do it as they leave.
    ///
    /// Returns false if a thread that stays asleep would keep its lane.
    pub(super) fn sweep(&'static self, mut visit: impl FnMut(&Hold)) -> bool {
        // ORDERING: Release pairs with the Acquire in `add_lane`.
        let _ = self.first_lane.fetch_update(Release, Relaxed, Some);
        let mut serve = |lane: &'static Lane| {
            let hold = Hold { lane, thread: None };
            // SAFETY: we hold the lane.
            unsafe { lane.drain() };
            visit(&hold);
        };
        let mut ticket = Ticket::new();
        for lane in self.lanes() {
            match lane.poke() {
                true => serve(lane),
                false => ticket.request(lane),
            }
        }
        let is_complete = ticket.fence();
        for lane in self.lanes() {
            if ticket.redeem(lane) {
                serve(lane);
            }
        }
        is_complete
    }
}
