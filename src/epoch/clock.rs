//! The first clock: a private crossbeam collector, for normal code.
//!
//! # Invariants
//!
//! - Nothing here is called in a signal or real-time scope.
//! - Every call that may allocate runs in the library heap.
//! - The only function we defer sets a flag, so crossbeam never runs a user's code.
//! - A ticket is flushed as it is made, so a sleeping thread's bag holds nothing of ours.

use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::cell::OnceCell;
use std::sync::Arc;

use crossbeam_epoch::{Collector, LocalHandle};

use crate::heap::in_library;
use crate::os::word::thread_word;
use crate::sync::{AtomicBool, global, local, plain};

pub(super) use crossbeam_epoch::Guard as Pinned;

/// A deferred function needs the flush that queues it and two more steps of the epoch.
/// Each flush also takes one, and runs at most eight older bags.
const FLUSHES_PER_POLL: usize = 3;

/// A collector made on first use. No thread waits for another to make it, because
/// in the child of a `fork` that thread would never finish.
struct LazyCollector(plain::AtomicPtr<Collector>);

impl LazyCollector {
    fn get(&self) -> &Collector {
        // ORDERING: Acquire pairs with the exchange below, and sees the finished collector.
        // No model can fail without them: its collector is made before its threads.
        let mut shared = self.0.load(Acquire);
        if shared.is_null() {
            let ours = Box::into_raw(Box::new(Collector::new()));
            // ORDERING: Release publishes ours; Acquire on failure sees the winner's.
            // No model can fail without them, because no two of its threads race to get here.
            shared = match (self.0).compare_exchange(ptr::null_mut(), ours, AcqRel, Acquire) {
                Ok(_) => ours,
                Err(theirs) => {
                    // SAFETY: `ours` came from a box and was never shared.
                    drop(unsafe { Box::from_raw(ours) });
                    theirs
                }
            };
        }
        // SAFETY: a published collector lives as long as `self`.
        unsafe { &*shared }
    }
}

/// Only a model's collector is ever dropped.
impl Drop for LazyCollector {
    fn drop(&mut self) {
        if let Some(collector) = ptr::NonNull::new(*self.0.get_mut()) {
            // SAFETY: it came from a box, and no reference to it outlives `self`.
            drop(unsafe { Box::from_raw(collector.as_ptr()) });
        }
    }
}

/// A thread's place in the collector, given up when the thread exits.
struct Member(OnceCell<LocalHandle>);

impl Drop for Member {
    fn drop(&mut self) {
        joined::set(ptr::null());
        in_library(|| drop(self.0.take()));
    }
}

global! {
    static COLLECTOR: LazyCollector = LazyCollector(plain::AtomicPtr::new(ptr::null_mut()));
}

local! {
    static MEMBER: Member = Member(OnceCell::new());
}

thread_word! {
    /// The handle in [`MEMBER`], where a pin finds it with one test.
    mod joined: *const LocalHandle;
}

#[cold]
fn register() -> LocalHandle {
    COLLECTOR.get().register()
}

/// Pins the calling thread, unless it is exiting and has left the collector.
pub(super) fn pin() -> Option<Pinned> {
    let pin = |member: &Member| {
        let handle = member.0.get_or_init(register);
        joined::set(handle);
        handle.pin()
    };
    in_library(|| MEMBER.try_with(pin).ok())
}

/// Like [`pin`], for a thread that has pinned before.
#[inline(always)]
pub(super) fn pin_if_joined() -> Option<Pinned> {
    // SAFETY: the word points into this thread's `MEMBER`, which clears it before it goes.
    let handle = unsafe { joined::get().as_ref() }?;
    Some(in_library(|| handle.pin()))
}

/// Pins the calling thread for a flush. One that has left joins again for that long.
fn flush_after(prepare: impl FnOnce(&Pinned)) {
    in_library(|| {
        let pinned = pin().unwrap_or_else(|| register().pin());
        prepare(&pinned);
        pinned.flush();
    });
}

/// Comes due when every thread that was pinned as it was made has unpinned.
pub(super) struct Ticket(Arc<AtomicBool>);

impl Ticket {
    pub(super) fn new() -> Self {
        let due = in_library(|| Arc::new(AtomicBool::new(false)));
        let deferred = Arc::clone(&due);
        flush_after(|pinned| {
            // ORDERING: Release pairs with the Acquire in `is_due`. It passes on what
            // crossbeam has shown the thread that runs this: the readers' accesses.
            pinned.defer(move || deferred.store(true, Release));
        });
        Self(due)
    }

    /// Moves the clock on as far as the readers allow. The caller is not pinned.
    pub(super) fn poll(&self) -> bool {
        self.is_due()
            || (0..FLUSHES_PER_POLL).any(|_| {
                flush_after(|_| ());
                self.is_due()
            })
    }

    fn is_due(&self) -> bool {
        // ORDERING: Acquire pairs with the Release in the deferred function.
        self.0.load(Acquire)
    }
}

/// Makes this execution's collector, so that first use does not order a model's threads.
#[cfg(tenure_model)]
pub(super) fn prepare() {
    COLLECTOR.get();
}
