//! What only some objects have: a label, a queue, an owner, parents, and seats in other rosters.
//!
//! All of it lies before the header, in the object's own block, and is fixed
//! before any other thread can see the object.

use core::mem::ManuallyDrop;
use core::panic::Location;
use core::ptr::{self, NonNull};
use core::slice;
use std::sync::Arc;

use super::handle::{Hold, WeakObject};
use super::header::Raw;
use super::queue::QueueCore;
use super::roster::Seat;

/// Why an object is in a roster, and what keeps that roster alive.
pub(super) enum Tie {
    /// The roster is this parent's offspring. With none, the seat is in the parent's `Member`.
    Parent(Hold),
    /// The roster is the callbacks of this resource.
    Host(WeakObject),
    /// The object's block keeps its heap, and the heap its tracker.
    Tracker,
    /// The roster belongs to the object's queue, or to its owner.
    Queue,
    /// The roster is static.
    AtExit { process: u32 },
}

pub(super) struct Extras {
    pub(super) block: NonNull<u8>,
    pub(super) label: Option<&'static str>,
    pub(super) location: &'static Location<'static>,
    /// Released with the other ties.
    pub(super) queue: ManuallyDrop<Option<Arc<QueueCore>>>,
    /// The queue of the only thread that may finalize the object. Released with the other ties.
    pub(super) owner: ManuallyDrop<Option<Arc<QueueCore>>>,
    /// How many seats precede this.
    pub(super) seats: usize,
    /// Whether a queue, a parent or the exit hook has a say in the object's end.
    pub(super) is_tied: bool,
}

impl Extras {
    /// Those of a tied object with no label, no queue and no seat yet.
    #[inline]
    #[track_caller]
    pub(super) fn new(block: NonNull<u8>, owner: Option<Arc<QueueCore>>) -> Self {
        Self {
            block,
            label: None,
            location: Location::caller(),
            queue: ManuallyDrop::new(None),
            owner: ManuallyDrop::new(owner),
            seats: 0,
            is_tied: true,
        }
    }

    pub(super) const fn size_with(seats: usize) -> usize {
        seats * size_of::<Seat>() + size_of::<Self>()
    }
}

impl Raw {
    pub(super) fn is_tied(self) -> bool {
        self.extras().is_some_and(|extras| extras.is_tied)
    }

    #[inline]
    fn seats_ptr(self) -> *mut [Seat] {
        let count = self.extras().map_or(0, |extras| extras.seats);
        if count == 0 {
            return ptr::slice_from_raw_parts_mut(NonNull::dangling().as_ptr(), 0);
        }
        let end = self.as_ptr().as_ptr().cast::<Extras>().wrapping_sub(1);
        ptr::slice_from_raw_parts_mut(end.cast::<Seat>().wrapping_sub(count), count)
    }

    /// # Safety
    ///
    /// The ties are not released while the result is in use.
    #[inline]
    pub(super) unsafe fn seats<'a>(self) -> &'a [Seat] {
        let seats = self.seats_ptr();
        // SAFETY: that many initialized seats precede the extras.
        unsafe { slice::from_raw_parts(seats.cast(), seats.len()) }
    }

    /// # Safety
    ///
    /// The ties have not been released.
    pub(super) unsafe fn parents(self) -> impl Iterator<Item = Self> {
        // SAFETY: the condition is our own.
        (unsafe { self.seats() }.iter()).filter_map(Seat::parent)
    }

    /// # Safety
    ///
    /// The ties are not released while the result is in use.
    #[inline]
    pub(super) unsafe fn queue<'a>(self) -> Option<&'a Arc<QueueCore>> {
        let queue = ptr::from_ref(&*self.extras()?.queue);
        // SAFETY: the block outlives the ties.
        unsafe { (*queue).as_ref() }
    }

    /// # Safety
    ///
    /// The ties are not released while the result is in use.
    #[inline]
    pub(super) unsafe fn owner<'a>(self) -> Option<&'a Arc<QueueCore>> {
        let owner = ptr::from_ref(&*self.extras()?.owner);
        // SAFETY: the block outlives the ties.
        unsafe { (*owner).as_ref() }
    }

    /// The resource that a callback belongs to.
    ///
    /// # Safety
    ///
    /// The ties are not released while the result is in use.
    pub(super) unsafe fn host(self) -> Option<Self> {
        // SAFETY: the condition is our own.
        (unsafe { self.seats() }.iter()).find_map(|seat| match &seat.tie {
            Tie::Host(host) => Some(host.raw()),
            _ => None,
        })
    }

    /// # Safety
    ///
    /// The object is new and complete, and this is the only call.
    #[cold]
    #[inline(never)]
    pub(super) unsafe fn join_rosters(self) {
        // SAFETY: each tie keeps its roster, and the seats stay until `leave_rosters`.
        unsafe {
            for seat in self.seats() {
                if let Some(roster) = seat.roster {
                    roster.as_ref().join(seat);
                }
            }
        }
    }

    /// # Safety
    ///
    /// The object's finalizers have run, and this is the only call.
    pub(super) unsafe fn leave_rosters(self) {
        // SAFETY: each tie keeps its roster, which the seat joined at the start.
        unsafe {
            for seat in self.seats() {
                if let Some(roster) = seat.roster {
                    roster.as_ref().leave(seat);
                }
            }
        }
    }

    /// Lets go of the queue and the parents, the last named first.
    ///
    /// # Safety
    ///
    /// The object is in no roster and no queue, and this is the only call.
    pub(super) unsafe fn release_ties(self) {
        if let Some(extras) = self.extras() {
            // SAFETY: nothing reads the queue or the seats again.
            unsafe {
                drop(ptr::read(&*extras.queue));
                drop(ptr::read(&*extras.owner));
                self.seats_ptr().drop_in_place();
            }
        }
    }
}

impl Hold {
    pub(crate) fn queue(&self) -> Option<&Arc<QueueCore>> {
        // SAFETY: our borrow keeps the object from being finalized.
        unsafe { self.object().raw().queue() }
    }

    pub(crate) fn owner(&self) -> Option<&Arc<QueueCore>> {
        // SAFETY: our borrow keeps the object from being finalized.
        unsafe { self.object().raw().owner() }
    }
}
