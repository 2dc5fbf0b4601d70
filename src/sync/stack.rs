//! A lock-free stack of nodes that are pushed one at a time, and taken all at once.
//!
//! Nothing pops a single node, so there is no ABA problem. The nodes hold the links, and the stack
//! never follows one. A node is aligned to 8 bytes, and its pointer may have a tag in two low bits.
//!
//! # Invariants
//!
//! - Any thread or handler may make any call. None waits or allocates.
//! - A node is either pushed, and then taken once, or refused because the stack is closed.

use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::AtomicPtr;

/// In the top: the stack takes no more nodes. The other bits are its [`Stack::note`].
const CLOSED: usize = 4;

pub(crate) struct Stack<T>(pub(super) AtomicPtr<T>);

impl<T> Stack<T> {
    /// Returns false if the stack is closed. `link` stores the next node, or null, in `node`,
    /// which is the caller's alone until the last such call has returned.
    #[inline]
    pub(crate) fn push(&self, node: *mut T, mut link: impl FnMut(*mut T)) -> bool {
        // A model guesses, because a load would hide the race with `take` from loom.
        let mut top = match cfg!(tenure_model) {
            true => ptr::null_mut(),
            false => self.0.load(Relaxed),
        };
        while top.addr() & CLOSED == 0 {
            link(top);
            // ORDERING: Release pairs with the Acquire in `replace`, which then sees the link and
            // all that the caller did before.
            match self.0.compare_exchange_weak(top, node, Release, Relaxed) {
                Ok(_) => return true,
                Err(newer) => top = newer,
            }
        }
        false
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        let top = self.0.load(Relaxed);
        top.is_null() || top.addr() & CLOSED != 0
    }

    /// Whether it is empty and not closed.
    #[inline]
    pub(crate) fn is_new(&self) -> bool {
        self.0.load(Relaxed).is_null()
    }

    /// Takes every node, and returns the newest, or null. It must not race with `close`.
    #[inline]
    pub(crate) fn take(&self) -> *mut T {
        match self.is_empty() {
            true => ptr::null_mut(),
            false => self.replace(ptr::null_mut()),
        }
    }

    /// As `take`, and refuses all later nodes. Gives `None` if it was closed before.
    pub(crate) fn close(&self) -> Option<*mut T> {
        let top = self.replace(ptr::without_provenance_mut(CLOSED));
        (top.addr() & CLOSED == 0).then_some(top)
    }

    fn replace(&self, top: *mut T) -> *mut T {
        // ORDERING: Acquire pairs with the Release in `push`.
        self.0.swap(top, Acquire)
    }

    /// Keeps a pointer in a closed stack, which has no other use for its word.
    pub(crate) fn set_note(&self, note: *mut T) {
        self.0.store(note.map_addr(|note| note | CLOSED), Relaxed);
    }

    /// A closed stack's note, or null. The caller orders this after `set_note`.
    #[inline]
    pub(crate) fn note(&self) -> *mut T {
        self.0.load(Relaxed).map_addr(|note| note & !CLOSED)
    }
}
