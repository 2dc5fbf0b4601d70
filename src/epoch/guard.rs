//! Pinning: which clock a reader uses, and what its thread owes when it unpins.

use core::marker::PhantomData;
use core::{fmt, ptr};

use super::{clock, counters, pace};
use crate::os::scope::Scope;
use crate::os::word::thread_word;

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
    // Fields drop in this order, so the thread is unpinned before it reclaims.
    _hold: Hold,
    _counted: Counted,
}

#[allow(dead_code, reason = "each is held only to be dropped")]
enum Hold {
    Clock(clock::Pinned),
    Counter(counters::Raised),
}

/// A guard's share of its thread's word.
struct Counted(PhantomData<*mut ()>);

impl Drop for Counted {
    #[inline]
    fn drop(&mut self) {
        // Wrapping, because loom destroys the word along with locals that may hold a guard.
        if change_word(|word| word.wrapping_sub(GUARD)) == OWED {
            pay_what_is_owed();
        }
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
/// Pins nest. Pinning never blocks, and never runs a finalizer.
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
#[inline]
pub fn pin() -> Guard {
    #[cfg(tenure_model)]
    crate::heap::ledger::cross_paths();
    let pinned = Scope::current().is_normal().then(clock::pin).flatten();
    let hold = pinned.map_or_else(|| Hold::Counter(counters::Raised::new()), Hold::Clock);
    change_word(|word| word.wrapping_add(GUARD));
    Guard {
        _hold: hold,
        _counted: Counted(PhantomData),
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").finish_non_exhaustive()
    }
}
