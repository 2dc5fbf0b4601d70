//! Pinning: which clock a reader uses, and what its thread owes when it unpins.

use core::cell::Cell;
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::{fmt, ptr};

use super::{clock, counters, pace};
use crate::os::scope::Scope;
use crate::os::word::thread_word;
use crate::sync::local;

thread_word! {
    /// [`GUARD`] for each of the thread's guards, plus [`OWED`].
    ///
    /// A handler drops the guards that it takes, so it leaves the word as it found it.
    mod word: *const ();
}

/// The thread wrote while it was pinned, and reclaims when it no longer is.
const OWED: usize = 1;
const GUARD: usize = 2;

#[inline(always)]
fn change_word(change: impl FnOnce(usize) -> usize) -> usize {
    let changed = change(word::get().addr());
    word::set(ptr::without_provenance(changed));
    changed
}

pub(super) fn is_pinned() -> bool {
    word::get().addr() >= GUARD
}

/// Makes the pinned caller reclaim when it drops its last guard.
pub(super) fn reclaim_after_unpinning() {
    change_word(|word| word | OWED);
}

/// Keeps its thread pinned: nothing retired after [`pin`] is reclaimed until this is dropped.
///
/// One guard holds back all reclamation in the process, so keep it briefly. A guard that is
/// forgotten does so for ever.
///
/// A thread that stored or retired while pinned reclaims when it drops its last guard, which
/// may run finalizers. A thread that only reads never runs one.
#[must_use = "the thread is unpinned when the guard is dropped"]
pub struct Guard {
    hold: ManuallyDrop<Hold>,
    /// Whether the thread was unpinned before this guard.
    is_first: bool,
    _local: PhantomData<*mut ()>,
}

enum Hold {
    Clock(clock::Pinned),
    Counter(counters::Raised),
}

local! {
    /// It has no destructor, so a forgotten guard keeps this for ever too.
    static PARKED: Cell<Option<ManuallyDrop<clock::Pinned>>> = Cell::new(None);
}

impl Hold {
    /// For a thread that is in a scope, is pinned already, or has not joined the collector.
    #[cold]
    #[inline(never)]
    fn new() -> Self {
        let pinned = Scope::current().is_normal().then(clock::pin).flatten();
        pinned.map_or_else(|| Self::Counter(counters::Raised::new()), Self::Clock)
    }

    /// The first guard's hold is parked until the last guard goes. A later hold cannot stand in
    /// for it, because it may be on a clock that a grace period has already passed.
    fn park(self) {
        match self {
            Self::Clock(pinned) => {
                _ = PARKED.try_with(|slot| slot.set(Some(ManuallyDrop::new(pinned))));
            }
            Self::Counter(raised) => raised.park(),
        }
    }

    /// A handler's own first hold is a counter, so it never reaches [`PARKED`].
    fn unpark() -> Option<Self> {
        counters::Raised::unpark().map(Self::Counter).or_else(|| {
            let pinned = PARKED.try_with(Cell::take).ok()??;
            Some(Self::Clock(ManuallyDrop::into_inner(pinned)))
        })
    }
}

impl Drop for Guard {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let hold = unsafe { ManuallyDrop::take(&mut self.hold) };
        if self.is_first && word::get().addr() == GUARD {
            word::set(ptr::null());
            drop(hold);
        } else {
            leave(hold, self.is_first);
        }
    }
}

/// Drops a guard that overlaps another, or whose thread owes.
///
/// The guard is counted while a hold is parked or unparked, so no handler's guard is first or
/// last then. The holds outlast the count, so a handler's guard that is not first is covered.
#[cold]
#[inline(never)]
fn leave(hold: Hold, is_first: bool) {
    let is_last = word::get().addr() < 2 * GUARD;
    let holds = match (is_first, is_last) {
        (true, false) => {
            hold.park();
            (None, None)
        }
        (false, true) => (Some(hold), Hold::unpark()),
        _ => (Some(hold), None),
    };
    // Wrapping, because loom destroys the word along with locals that may hold a guard.
    let rest = change_word(|word| word.wrapping_sub(GUARD));
    drop(holds);
    if rest == OWED {
        pay_what_is_owed();
    }
}

#[cold]
#[inline(never)]
fn pay_what_is_owed() {
    // Forgiven in a scope, or a later load would pay it.
    change_word(|word| word & !OWED);
    if Scope::current().is_normal() {
        pace::reclaim();
    }
}

/// Pins the calling thread, so that it may follow pointers to what others retire.
///
/// Pins nest: the thread is pinned from its first guard until it has none, in whatever order
/// they go. So `guard = pin()` in a loop never unpins; drop the old guard first.
/// Pinning never blocks, and never runs a finalizer.
///
/// ```
/// use tenure::{AtomicForeignPtr, ForeignPtr, epoch};
///
/// let cell = AtomicForeignPtr::new(ForeignPtr::new("old"))?;
/// let guard = epoch::pin();
/// let old = cell.load_with(&guard);
/// cell.store(ForeignPtr::new("new"))?;
/// assert_eq!(*old, "old");
/// # Ok::<(), tenure::StoreError>(())
/// ```
///
/// # Signal safety
///
/// A handler may call this inside `signal::scope`. Outside a scope it may allocate.
#[inline(always)]
pub fn pin() -> Guard {
    #[cfg(tenure_model)]
    crate::heap::ledger::cross_paths();
    let is_usual = Scope::current().is_normal() && word::get().is_null();
    let (hold, guards) = match is_usual.then(clock::pin_if_joined).flatten() {
        Some(pinned) => (Hold::Clock(pinned), change_word(|_| GUARD)),
        None => (Hold::new(), change_word(|word| word.wrapping_add(GUARD))),
    };
    Guard {
        hold: ManuallyDrop::new(hold),
        is_first: guards < 2 * GUARD,
        _local: PhantomData,
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").finish_non_exhaustive()
    }
}
