//! A callback that can be replaced while other threads call it, without a lock for the callers.

use core::mem;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::heap::in_library;
use crate::lock::Mutex;
use crate::object::failure::guarded;
use crate::object::{Library, LibraryVec, locked};
use crate::sync::{AtomicPtr, AtomicUsize};

pub(super) type Waker = Box<dyn Fn() + Send + Sync>;

/// A waker that callers may still be using.
struct Replaced(NonNull<Waker>);

// SAFETY: it owns a `Waker`, which is `Send`.
unsafe impl Send for Replaced {}

impl Drop for Replaced {
    fn drop(&mut self) {
        // SAFETY: `set` made the box, and this is dropped only once no caller can have it.
        let waker = unsafe { Box::from_raw(self.0.as_ptr()) };
        shielded(|| drop(waker));
    }
}

fn shielded(call: impl FnOnce()) {
    if let Some(caught) = guarded(call) {
        caught.report(None, "a queue's waker");
    }
}

pub(super) struct WakerSlot {
    current: AtomicPtr<Waker>,
    callers: AtomicUsize,
    replaced: Mutex<LibraryVec<Replaced>>,
}

impl WakerSlot {
    pub(super) fn new() -> Self {
        Self {
            current: AtomicPtr::new(ptr::null_mut()),
            callers: AtomicUsize::new(0),
            replaced: Mutex::new(LibraryVec::new_in(Library)),
        }
    }

    pub(super) fn wake(&self) {
        // ORDERING: this write and the one in `set` are ordered one way or the other. If ours is
        // first, `set` keeps the old waker and sees what we posted. If not, we see the new waker.
        self.callers.fetch_add(1, AcqRel);
        // ORDERING: Acquire pairs with the swap in `set`, and shows the waker's contents.
        // SAFETY: a waker is not dropped while a caller that may have loaded it is counted.
        if let Some(waker) = unsafe { self.current.load(Acquire).as_ref() } {
            shielded(waker);
        }
        // ORDERING: Release pairs with `set`, which drops the waker after our call.
        self.callers.fetch_sub(1, Release);
    }

    pub(super) fn set(&self, waker: Option<Waker>) {
        let new = waker.map_or(ptr::null_mut(), |waker| {
            Box::into_raw(in_library(|| Box::new(waker)))
        });
        let unused = locked(&self.replaced, |replaced| {
            // ORDERING: Release pairs with the load in `wake`.
            replaced.extend(NonNull::new(self.current.swap(new, Release)).map(Replaced));
            // ORDERING: AcqRel pairs with both changes to the count in `wake`.
            (self.callers.fetch_add(0, AcqRel) == 0)
                .then(|| mem::replace(replaced, LibraryVec::new_in(Library)))
        });
        drop(unused);
    }
}

impl Drop for WakerSlot {
    fn drop(&mut self) {
        drop(NonNull::new(self.current.load(Relaxed)).map(Replaced));
    }
}
