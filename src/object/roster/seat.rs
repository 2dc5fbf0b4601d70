//! An object's place in a list, and the doubly linked list of such places.

use core::cell::Cell;
use core::ptr::{self, NonNull};

use super::Roster;
use crate::object::extras::Tie;
use crate::object::header::Raw;
use crate::object::{Library, LibraryVec, const_unless_model};
use crate::sync;

pub(in crate::object) struct Seat {
    older: Cell<*const Seat>,
    newer: Cell<*const Seat>,
    /// `None` for a seat in a list that a monitor guards.
    pub(in crate::object) roster: Option<NonNull<Roster>>,
    pub(in crate::object) object: Raw,
    pub(in crate::object) tie: Tie,
}

impl Seat {
    #[inline]
    pub(in crate::object) fn new(roster: Option<&Roster>, object: Raw, tie: Tie) -> Self {
        Self {
            older: Cell::new(ptr::null()),
            newer: Cell::new(ptr::null()),
            roster: roster.map(NonNull::from),
            object,
            tie,
        }
    }

    /// Chains a seat that is in no list yet to an older one.
    pub(super) fn link_to(&self, older: *const Self) {
        self.older.set(older);
    }

    #[inline]
    pub(in crate::object) fn parent(&self) -> Option<Raw> {
        match &self.tie {
            Tie::Parent(parent) => Some(parent.object().raw()),
            _ => None,
        }
    }
}

/// The newest seat of a list, which one thread at a time uses.
pub(in crate::object) struct SeatList(sync::Cell<*const Seat>);

// SAFETY: only the list's user follows the links, and the rest of a seat does not change.
unsafe impl Send for SeatList {}

impl SeatList {
    const_unless_model! {
        pub(in crate::object) fn new() -> Self {
            Self(sync::Cell::new(ptr::null()))
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.get().is_null()
    }

    /// Adds `newest`, and the older seats that are chained to it.
    ///
    /// # Safety
    ///
    /// They are in no list, and each stays where it is until it is removed.
    #[inline]
    pub(in crate::object) unsafe fn append(&self, newest: &Seat) {
        let mut seat = newest;
        // SAFETY: these seats and the list's stay until they are removed.
        unsafe {
            while let Some(older) = seat.older.get().as_ref() {
                older.newer.set(seat);
                seat = older;
            }
            seat.older.set(self.0.replace(newest));
            if let Some(older) = seat.older.get().as_ref() {
                older.newer.set(seat);
            }
        }
    }

    /// # Safety
    ///
    /// The seat is in this list.
    #[inline]
    pub(in crate::object) unsafe fn remove(&self, seat: &Seat) {
        let (older, newer) = (seat.older.get(), seat.newer.get());
        // SAFETY: the neighbours stay until they are removed.
        unsafe {
            if let Some(older) = older.as_ref() {
                older.newer.set(newer);
            }
            match newer.as_ref() {
                Some(newer) => newer.older.set(older),
                None => self.0.set(older),
            }
        }
    }

    /// What `pick` makes of each seat, oldest first.
    pub(in crate::object) fn collect<T>(
        &self,
        mut pick: impl FnMut(&Seat) -> Option<T>,
    ) -> LibraryVec<T> {
        let mut picked = LibraryVec::new_in(Library);
        let mut next = self.0.get();
        // SAFETY: seats stay until they are removed.
        while let Some(seat) = unsafe { next.as_ref() } {
            picked.extend(pick(seat));
            next = seat.older.get();
        }
        picked.reverse();
        picked
    }
}
