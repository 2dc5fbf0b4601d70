//! What a thread knows while it releases a value that may have finalizers.
//!
//! A finalizer may suspend its fiber, and resume on another thread or never. So the release owns
//! its frame, on the heap, and the thread has only a weak reference, which dies with the release.

use core::cell::Cell;
use core::mem::{self, ManuallyDrop};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use super::entry::CellId;
use super::waiting::UNFINISHED;
use crate::grace::Phase;
use crate::heap::in_library;
use crate::sync::local;

/// A frame takes on this many debts. Then calls on its thread stop waiting for it, since it
/// may belong to a fiber that never resumes.
const MAX_DEBTS: usize = 256;

/// Finalizers that a call has a right to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Debt {
    /// Those of a cell that it wrote to.
    Written(CellId),
    /// Those of a cell that it dropped.
    Dropped(CellId),
    /// Those of every cell.
    All,
}

/// One release in progress. Its value is unfinished for as long as this lives.
pub(super) struct Frame {
    pub(super) phase: Phase,
    /// What calls from inside the finalizers have left until they return.
    debts: Mutex<Vec<Debt>>,
}

local! {
    /// It has no destructor, which a first use in a thread's last moments would leak.
    static CURRENT: Cell<ManuallyDrop<Weak<Frame>>> = Cell::new(ManuallyDrop::new(Weak::new()));
}

fn replace_current(new: Weak<Frame>) -> Weak<Frame> {
    // Only loom ever refuses, while it destroys a thread's locals.
    let old = CURRENT.try_with(|current| current.replace(ManuallyDrop::new(new)));
    old.map_or_else(|_| Weak::new(), ManuallyDrop::into_inner)
}

impl Frame {
    /// The latest release that began on this thread, unless it is over. For normal code.
    pub(super) fn current() -> Option<Arc<Self>> {
        let weak = replace_current(Weak::new());
        weak.upgrade().inspect(|_| drop(replace_current(weak)))
    }

    /// Leaves `debt` until the release is over. Returns false if the caller must see to it.
    pub(super) fn take_on(&self, debt: Debt) -> bool {
        let mut debts = self.debts.lock().unwrap_or_else(PoisonError::into_inner);
        let has_room = debts.len() < MAX_DEBTS;
        if has_room {
            in_library(|| debts.push(debt));
        }
        has_room
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        UNFINISHED.lower(self.phase);
    }
}

/// Keeps a frame current on the thread where it began.
pub(super) struct Entered {
    frame: Arc<Frame>,
    outer: Weak<Frame>,
}

impl Entered {
    /// Takes over the count of a value that is unfinished in `phase`.
    pub(super) fn new(phase: Phase) -> Self {
        let debts = Mutex::default();
        let frame = in_library(|| Arc::new(Frame { phase, debts }));
        let outer = replace_current(Arc::downgrade(&frame));
        Self { frame, outer }
    }

    /// Ends the release, and returns the debts that it took on.
    pub(super) fn finish(self) -> Vec<Debt> {
        mem::take(&mut (self.frame.debts.lock()).unwrap_or_else(PoisonError::into_inner))
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        // After a switch of fibers this may be another thread, or another frame may be current.
        let current = replace_current(mem::take(&mut self.outer));
        if current.as_ptr() != Arc::as_ptr(&self.frame) {
            replace_current(current);
        }
    }
}

/// Frees what a release that moved to another thread has left here.
pub(super) fn exit_thread() {
    replace_current(Weak::new());
}
