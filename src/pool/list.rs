//! A pool's free slots: a lock-free stack that has no ABA problem.
//!
//! # Invariants
//!
//! - A taker claims the top slot, and only then checks that it is still on top.
//! - A slot goes back on the stack only at a moment when nobody claims it. So a
//!   claimed slot cannot leave and return, and the link that a taker read holds.
//! - Slots stay in memory until the list is closed and each of them has come back.

use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::sync::{AtomicPtr, AtomicUsize};

/// Set while a slot that was given back waits for its last claim to end.
const RETURNING: usize = 1;
const CLAIM: usize = 2;

/// The top of a list that takes no more slots.
const CLOSED: *mut Link = ptr::without_provenance_mut(1);

/// The front of a slot.
pub(super) struct Link {
    /// [`CLAIM`] for the slot's user and for each taker looking at it, plus [`RETURNING`].
    claims: AtomicUsize,
    next: AtomicPtr<Link>,
}

impl Link {
    pub(super) fn new(next: *mut Link) -> Self {
        Self {
            claims: AtomicUsize::new(0),
            next: AtomicPtr::new(next),
        }
    }

    /// Ends the claim of the slot's user. Returns whether the caller must push the slot.
    #[inline]
    pub(super) fn give_back(&self) -> bool {
        self.end_claim(RETURNING)
    }

    #[inline]
    fn end_claim(&self, flag: usize) -> bool {
        let without = |claims| (claims | flag) - CLAIM;
        // ORDERING: Release pairs with the Acquire of the next claim in `pop`, which
        // then knows that the slot left the stack. Acquire pairs with the Release
        // of earlier claims here, so the next push publishes the user's last writes.
        let before = self.claims.fetch_update(AcqRel, Relaxed, |claims| {
            Some(match without(claims) {
                RETURNING => 0,
                rest => rest,
            })
        });
        before.is_ok_and(|claims| without(claims) == RETURNING)
    }
}

/// The stack. It is one atomic, so it may be freed as soon as a push has landed.
pub(super) struct FreeList(AtomicPtr<Link>);

impl FreeList {
    pub(super) fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    /// Takes a slot, with a claim that lasts until [`Link::give_back`].
    ///
    /// # Safety
    ///
    /// The list is open, and stays so during the call.
    #[inline]
    pub(super) unsafe fn pop(&self) -> Option<NonNull<Link>> {
        loop {
            // ORDERING: Acquire pairs with the Release in `push`, which follows a new slot's set-up.
            let top = NonNull::new(self.0.load(Acquire))?;
            // SAFETY: every slot of an open list is in memory.
            let link = unsafe { top.as_ref() };
            // ORDERING: Acquire pairs with the Release in `end_claim`.
            link.claims.fetch_add(CLAIM, Acquire);
            // ORDERING: Acquire pairs with the Release in `push`, so the link is the
            // latest, and the slot's last user has finished with it.
            if self.0.load(Acquire) == top.as_ptr() {
                let next = link.next.load(Relaxed);
                let taken = self
                    .0
                    .compare_exchange(top.as_ptr(), next, Relaxed, Relaxed);
                if taken.is_ok() {
                    return Some(top);
                }
            }
            if link.end_claim(0) {
                // SAFETY: ending the last claim made the slot ours. The list is open.
                unsafe { self.push(top, top) };
            }
        }
    }

    /// Pushes the slots linked from `first` to `last`. Returns `false` if the list is closed.
    ///
    /// # Safety
    ///
    /// The slots are this pool's, and are new or were handed to the caller by their last claim.
    #[inline]
    pub(super) unsafe fn push(&self, first: NonNull<Link>, last: NonNull<Link>) -> bool {
        let mut top = self.0.load(Relaxed);
        while top != CLOSED {
            // SAFETY: the slot has not come back yet, so it is in memory.
            unsafe { last.as_ref() }.next.store(top, Relaxed);
            // ORDERING: Release pairs with the Acquire in `pop` and `close`, which then
            // see the links. Later exchanges continue the release sequence.
            match self
                .0
                .compare_exchange_weak(top, first.as_ptr(), Release, Relaxed)
            {
                Ok(_) => return true,
                Err(newer) => top = newer,
            }
        }
        false
    }

    /// Refuses all later pushes, and counts the slots that had come back.
    ///
    /// # Safety
    ///
    /// The list is open, and no `pop` runs now or later.
    pub(super) unsafe fn close(&self) -> usize {
        // ORDERING: Acquire pairs with the Release in `push`.
        let top = NonNull::new(self.0.swap(CLOSED, Acquire));
        // SAFETY: the slots stay in memory until the caller has used this count.
        let next = |link: &NonNull<Link>| NonNull::new(unsafe { link.as_ref() }.next.load(Relaxed));
        core::iter::successors(top, next).count()
    }
}
