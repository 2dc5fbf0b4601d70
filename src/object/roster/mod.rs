//! A set of unfinalized objects in order of arrival: a parent's children, a
//! tracked heap's objects, what a queue or a thread owns, a resource's callbacks, or what closes at exit.
//!
//! # Invariants
//!
//! - Any thread or handler may join, by pushing onto `arrivals`.
//! - Reading and leaving happen in normal code, under the lock, after moving the arrivals over.
//! - A seat is part of its object's block, and leaves before the finalization's claim goes.

pub(super) mod exit;
mod seat;
pub(super) mod tracker;

use core::ptr;

pub(super) use seat::{Seat, SeatList};

use super::handle::Object;
use super::teardown::Caller;
use super::{LibraryVec, const_unless_model, locked};
use crate::lock::Mutex;
use crate::sync::Stack;

pub(super) struct Roster {
    arrivals: Stack<Seat>,
    seated: Mutex<SeatList>,
}

impl Roster {
    const_unless_model! {
        pub(super) fn new() -> Self {
            Self {
                arrivals: Stack::new(),
                seated: Mutex::new(SeatList::new()),
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.with_seated(SeatList::is_empty)
    }

    /// # Safety
    ///
    /// The seat is new, and stays where it is until it has left.
    pub(super) unsafe fn join(&self, seat: &Seat) {
        let new = ptr::from_ref(seat).cast_mut();
        self.arrivals.push(new, |older| seat.link_to(older));
    }

    fn with_seated<R>(&self, body: impl FnOnce(&SeatList) -> R) -> R {
        locked(&self.seated, |seated| {
            // SAFETY: seats stay until they leave, which takes the lock that we hold.
            if let Some(newest) = unsafe { self.arrivals.take().as_ref() } {
                // SAFETY: as above.
                unsafe { seated.append(newest) };
            }
            body(seated)
        })
    }

    /// # Safety
    ///
    /// The seat has joined this roster, and has not left it.
    pub(super) unsafe fn leave(&self, seat: &Seat) {
        // SAFETY: the condition is our own.
        self.with_seated(|seated| unsafe { seated.remove(seat) });
    }

    /// What `pick` makes of each member, oldest first. It runs under the lock.
    pub(super) fn collect<T>(&self, pick: impl FnMut(&Seat) -> Option<T>) -> LibraryVec<T> {
        self.with_seated(|seated| seated.collect(pick))
    }

    /// A handle of each member that nobody has begun to close, oldest first.
    pub(super) fn open_members(&self) -> LibraryVec<Object> {
        self.collect(|seat| Object::upgrade(seat.object))
    }

    /// Closes the members, newest first.
    pub(super) fn close_members(&self, mut caller: Caller<'_>) {
        for object in self.open_members().into_iter().rev() {
            object.close(caller.as_deref_mut());
        }
    }
}
