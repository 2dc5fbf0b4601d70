//! The finalizers added to an object: a stack that takes no lock.
//!
//! # Invariants
//!
//! - Any thread or handler may push until the finalizing thread seals the stack.
//! - An entry is either pushed, and then run once, or handed back.
//! - After the seal the same word keeps the finalization's errors, if there were any.

use core::alloc::Layout;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;

use super::audit;
use super::error::{Refusal, Rejected};
use super::failure::{Caught, FinalizeError, FinalizerResult, guarded};
use super::handle::Object;
use super::state::State;
use crate::heap::{self, in_library};
use crate::sync::Stack;

/// When an entry runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Turn {
    BeforeValue,
    AfterValue,
}

struct Entry {
    next: *mut Entry,
    /// Frees the entry and calls what it held.
    run: unsafe fn(NonNull<Entry>) -> Option<Caught>,
    turn: Turn,
}

#[repr(C)]
struct EntryOf<V, F> {
    entry: Entry,
    value: V,
    finalizer: F,
}

impl<V, F: FnOnce(V) -> R, R: FinalizerResult> EntryOf<V, F> {
    /// # Safety
    ///
    /// `entry` is a `Self` in a block of its own, which nothing uses again.
    unsafe fn take(entry: NonNull<Entry>) -> Self {
        // SAFETY: the caller meets the conditions.
        unsafe {
            let this = entry.cast::<Self>().read();
            heap::free_block(entry.cast());
            this
        }
    }

    /// # Safety
    ///
    /// As for [`take`](Self::take).
    unsafe fn run(entry: NonNull<Entry>) -> Option<Caught> {
        // SAFETY: the caller meets the conditions.
        let this = unsafe { Self::take(entry) };
        guarded(move || (this.finalizer)(this.value))
    }
}

pub(super) struct Registry(Stack<Entry>);

impl Registry {
    #[inline]
    pub(super) fn new() -> Self {
        Self(Stack::new())
    }

    /// Takes the entries, and refuses any more.
    pub(super) fn seal(&self) -> Entries {
        Entries(self.0.close().unwrap_or_else(|| audit::fail()))
    }

    /// Keeps a copy of `errors`. Only the finalizing thread calls this, once, before it finishes.
    pub(super) fn set_outcome(&self, errors: &FinalizeError) {
        let copy = Box::into_raw(in_library(|| Box::new(errors.clone())));
        self.0.set_note(copy.cast());
    }

    /// The errors of a finalization that the caller has seen to finish.
    pub(super) fn outcome(&self) -> Option<NonNull<FinalizeError>> {
        NonNull::new(self.0.note().cast())
    }

    /// # Safety
    ///
    /// The object is finalized, and nothing uses its registry again.
    pub(super) unsafe fn drop_outcome(&self) {
        if let Some(errors) = self.outcome() {
            // SAFETY: `set_outcome` made this box.
            drop(unsafe { Box::from_raw(errors.as_ptr()) });
        }
    }
}

/// Entries taken from a registry, newest first. Dropping them leaks them.
pub(super) struct Entries(*mut Entry);

impl Entries {
    fn pop(&mut self) -> Option<NonNull<Entry>> {
        let entry = NonNull::new(self.0)?;
        // SAFETY: we own the entries.
        self.0 = unsafe { entry.as_ref() }.next;
        Some(entry)
    }

    /// Runs the entries that come before the value, and returns the others.
    pub(super) fn run_finalizers(mut self, record: &mut impl FnMut(Option<Caught>)) -> Self {
        let mut later = ptr::null_mut::<Entry>();
        let mut end = &raw mut later;
        while let Some(entry) = self.pop() {
            // SAFETY: we own the entry, and `end` is `later` or a field of one that we keep.
            unsafe {
                if entry.as_ref().turn == Turn::BeforeValue {
                    record((entry.as_ref().run)(entry));
                } else {
                    end.write(entry.as_ptr());
                    end = &raw mut (*entry.as_ptr()).next;
                    end.write(ptr::null_mut());
                }
            }
        }
        Self(later)
    }

    pub(super) fn run_all(mut self, record: &mut impl FnMut(Option<Caught>)) {
        while let Some(entry) = self.pop() {
            // SAFETY: we own the entry, and do not use it again.
            record(unsafe { (entry.as_ref().run)(entry) });
        }
    }
}

impl Object {
    /// Has `finalizer` called with `value` when the object is finalized, or hands `value` back.
    pub(crate) fn register<V, F, R>(
        &self,
        turn: Turn,
        value: V,
        finalizer: F,
    ) -> Result<(), Rejected<V>>
    where
        V: Send + 'static,
        F: FnOnce(V) -> R + Send + 'static,
        R: FinalizerResult,
    {
        let object = self.raw();
        if object
            .state()
            .set(State::ADDED_TO, Relaxed)
            .has(State::CLOSED)
        {
            return Err(Rejected::new(value, Refusal::Closed));
        }
        // SAFETY: our handle keeps the block.
        let block = unsafe { heap::alloc_beside(self.block(), Layout::new::<EntryOf<V, F>>()) };
        let entry = match block {
            Ok(block) => block.cast::<Entry>(),
            Err(error) => return Err(Rejected::new(value, error.into())),
        };
        let contents = EntryOf {
            entry: Entry {
                next: ptr::null_mut(),
                run: EntryOf::<V, F>::run,
                turn,
            },
            value,
            finalizer,
        };
        // SAFETY: the block is new, and has this layout.
        unsafe { entry.cast().write(contents) };

        // SAFETY: the entry is ours alone until it is pushed.
        let link = |next| unsafe { (*entry.as_ptr()).next = next };
        if object.header().registry.0.push(entry.as_ptr(), link) {
            return Ok(());
        }
        // SAFETY: nobody else has seen the entry.
        let contents = unsafe { EntryOf::<V, F>::take(entry) };
        Err(Rejected::new(contents.value, Refusal::Closed))
    }
}
