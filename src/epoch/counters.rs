//! The second clock: two shared counters, for code that cannot call crossbeam.
//!
//! # Invariants
//!
//! - A reader lowers the counter that it raised, and never waits.
//! - A grace period ends only when *each* counter has been seen at zero since it began.
//!   Which one is current decides nothing; it only lets the other drain.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::{mem, ptr};

use crate::os::word::thread_word;
use crate::sync::{AtomicBool, AtomicUsize, fence, global};

#[repr(align(128))]
struct Counters {
    readers: [AtomicUsize; 2],
    current: AtomicBool,
}

global! {
    static COUNTERS: Counters = Counters {
        readers: [AtomicUsize::new(0), AtomicUsize::new(0)],
        current: AtomicBool::new(false),
    };
}

thread_word! {
    /// The counter of a share that has outlived its guard.
    mod parked: *const AtomicUsize;
}

/// One reader's share of a counter.
pub(super) struct Raised(&'static AtomicUsize);

impl Raised {
    pub(super) fn new() -> Self {
        let counter = &COUNTERS.readers[usize::from(COUNTERS.current.load(Relaxed))];
        counter.fetch_add(1, Relaxed);
        // ORDERING: SeqCst pairs with the fence in `Watch::has_drained`. Either that
        // check sees this reader, or this reader sees all that was unlinked before it.
        fence(SeqCst);
        Self(counter)
    }

    /// Leaves the share with the thread, which has no other parked.
    pub(super) fn park(self) {
        parked::set(self.0);
        mem::forget(self);
    }

    pub(super) fn unpark() -> Option<Self> {
        // SAFETY: the word is null, or came from a static reference.
        let counter = unsafe { parked::get().as_ref() }?;
        parked::set(ptr::null());
        Some(Self(counter))
    }
}

impl Drop for Raised {
    #[inline]
    fn drop(&mut self) {
        // ORDERING: Release pairs with the Acquire in `Watch::has_drained`, so that
        // this reader's accesses precede the reclamation.
        self.0.fetch_sub(1, Release);
    }
}

/// Which counters have been seen at zero since a grace period began.
#[derive(Default)]
pub(super) struct Watch {
    drained: [bool; 2],
}

impl Watch {
    /// Whether every reader that was counted at the first call has left.
    pub(super) fn has_drained(&mut self) -> bool {
        // ORDERING: SeqCst pairs with the fence in `Raised::new`.
        fence(SeqCst);
        for (drained, readers) in self.drained.iter_mut().zip(&COUNTERS.readers) {
            // ORDERING: Acquire pairs with the Release in `Raised::drop`.
            *drained = *drained || readers.load(Acquire) == 0;
        }
        let [first, second] = self.drained;
        if first != second {
            // New readers go to the counter that is done with, and the other runs dry.
            COUNTERS.current.store(second, Relaxed);
        }
        first && second
    }
}

/// Makes this execution's counters, so that first use does not order a model's threads.
#[cfg(tenure_model)]
pub(super) fn prepare() {
    let _: &Counters = &COUNTERS;
}
