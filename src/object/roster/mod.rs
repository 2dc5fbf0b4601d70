//! A set of unfinalized objects in order of arrival: a parent's children, a
//! tracked heap's objects, what a `LocalQueue` built, or what closes at exit.
//!
//! # Invariants
//!
//! - Any thread or handler may join, by pushing onto `arrivals`.
//! - Reading and leaving happen in normal code, under the lock, after moving the arrivals over.
//! - A seat is part of its object's block, and leaves before the finalization's claim goes.

pub(super) mod exit;
pub(super) mod tracker;

use core::cell::Cell;
use core::ptr::{self, NonNull};

use super::extras::Tie;
use super::handle::Object;
use super::header::Raw;
use super::teardown::Caller;
use super::{Library, LibraryVec, const_unless_model, locked};
use crate::lock::Mutex;
use crate::sync::Stack;

/// An object's place in one roster.
pub(super) struct Seat {
    older: Cell<*const Seat>,
    newer: Cell<*const Seat>,
    pub(super) roster: NonNull<Roster>,
    pub(super) object: Raw,
    pub(super) tie: Tie,
}

impl Seat {
    pub(super) fn new(roster: &Roster, object: Raw, tie: Tie) -> Self {
        Self {
            older: Cell::new(ptr::null()),
            newer: Cell::new(ptr::null()),
            roster: NonNull::from(roster),
            object,
            tie,
        }
    }
}

/// The newest seat of a doubly linked list.
struct Newest(*const Seat);

// SAFETY: the links are used only under the lock, and the rest of a seat does not change.
unsafe impl Send for Newest {}

pub(super) struct Roster {
    arrivals: Stack<Seat>,
    seated: Mutex<Newest>,
}

impl Roster {
    const_unless_model! {
        pub(super) fn new() -> Self {
            Self {
                arrivals: Stack::new(),
                seated: Mutex::new(Newest(ptr::null())),
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.with_seated(|newest| newest.0.is_null())
    }

    /// # Safety
    ///
    /// The seat is new, and stays where it is until it has left.
    pub(super) unsafe fn join(&self, seat: &Seat) {
        let new = ptr::from_ref(seat).cast_mut();
        self.arrivals.push(new, |older| seat.older.set(older));
    }

    fn with_seated<R>(&self, body: impl FnOnce(&mut Newest) -> R) -> R {
        locked(&self.seated, |newest| {
            let arrivals = self.arrivals.take();
            // SAFETY: seats stay until they leave, which takes the lock that we hold.
            unsafe {
                if let Some(mut seat) = arrivals.as_ref() {
                    while let Some(older) = seat.older.get().as_ref() {
                        older.newer.set(seat);
                        seat = older;
                    }
                    seat.older.set(newest.0);
                    if let Some(older) = newest.0.as_ref() {
                        older.newer.set(seat);
                    }
                    newest.0 = arrivals;
                }
            }
            body(newest)
        })
    }

    /// # Safety
    ///
    /// The seat has joined this roster, and has not left it.
    pub(super) unsafe fn leave(&self, seat: &Seat) {
        self.with_seated(|newest| {
            let (older, newer) = (seat.older.get(), seat.newer.get());
            // SAFETY: the neighbours stay until they leave, which takes the lock that we hold.
            unsafe {
                if let Some(older) = older.as_ref() {
                    older.newer.set(newer);
                }
                match newer.as_ref() {
                    Some(newer) => newer.older.set(older),
                    None => newest.0 = older,
                }
            }
        });
    }

    /// What `pick` makes of each member, oldest first. It runs under the lock.
    pub(super) fn collect<T>(&self, mut pick: impl FnMut(&Seat) -> Option<T>) -> LibraryVec<T> {
        self.with_seated(|newest| {
            let mut picked = LibraryVec::new_in(Library);
            let mut next = newest.0;
            // SAFETY: seats stay until they leave, which takes the lock that we hold.
            while let Some(seat) = unsafe { next.as_ref() } {
                picked.extend(pick(seat));
                next = seat.older.get();
            }
            picked.reverse();
            picked
        })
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
