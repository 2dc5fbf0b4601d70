//! Grace periods: free what readers may still be looking at, once they have all left.
//!
//! A reader holds a [`Guard`] from [`pin`]. A writer unlinks a block or an object and *retires*
//! it: by [`retire`], by `free` on a `Reclaim::Epoch` heap, or by replacing the value of an
//! [`AtomicForeignPtr`](crate::AtomicForeignPtr). It is reclaimed when every thread that was
//! pinned at that time has unpinned. Writers, [`collect`] and [`barrier`] do that work; readers
//! never do.
//!
//! # `fork`
//!
//! The child may use all of this module, and no call hangs. But if another thread was pinned or
//! reclaiming at the time of the `fork`, it stays so in the child, which may then reclaim
//! nothing: [`barrier`] gives [`Stalled`]. Do not `fork` inside a finalizer, except to `exec`.

mod backlog;
mod barrier;
#[cfg_attr(all(tenure_model, not(crossbeam_loom)), path = "no_clock.rs")]
mod clock;
mod counters;
mod guard;
mod pace;
mod reclaimer;

use core::ptr::NonNull;

pub(crate) use backlog::Entry;
use backlog::{Retiree, Seat};
pub use barrier::{StallCause, Stalled, barrier, collect};
pub use guard::{Guard, pin};
pub(crate) use pace::{STRIDE, Size};

use crate::heap::{self, AllocError, retired};
use crate::os::scope::Scope;
use crate::ptr::Ptr;

/// What has been retired and not yet reclaimed, in the whole process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pending {
    /// Retired blocks, and values that have left a cell.
    pub count: usize,
    /// Their size. A value counts for itself and its record, not for what it points to.
    pub bytes: usize,
}

/// How much is waiting to be reclaimed. Exact unless other threads are changing it.
///
/// # Signal safety
///
/// Any handler may call this.
pub fn pending() -> Pending {
    let (entries, blocks) = (backlog::pending(), retired::pending());
    Pending {
        count: entries.0.saturating_add(blocks.0),
        bytes: entries.1.saturating_add(blocks.1),
    }
}

/// Frees a block of any heap once every thread that is pinned now has unpinned.
///
/// The block's bytes stay as they are until then. Null is ignored. When enough blocks have
/// gathered, the call also reclaims, which may run the finalizers of values that left a cell.
///
/// ```
/// use std::{alloc::Layout, time::Duration};
/// use tenure::epoch;
///
/// let block = tenure::alloc(Layout::new::<u64>())?.cast::<u64>();
/// let guard = epoch::pin();
/// // SAFETY: the block is live, and stays readable while `guard` is held.
/// unsafe {
///     block.write(7);
///     epoch::retire(block)?;
///     assert_eq!(block.read(), 7);
/// }
/// drop(guard);
/// epoch::barrier(Duration::from_secs(10))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
///
/// Fails if there is no memory to note the retirement, and the block is then still the
/// caller's. It cannot fail for a block of a `Reclaim::Epoch` heap.
///
/// # Safety
///
/// `block` is null or a live block of a tenure heap, and is not freed or retired again.
/// A thread that pins after this call must have no way to reach it.
///
/// # Signal safety
///
/// A handler may call this inside `signal::scope`, where it never reclaims.
pub unsafe fn retire<T>(block: Ptr<T>) -> Result<(), AllocError> {
    let Some(start) = NonNull::new(block.as_raw().cast::<u8>()) else {
        return Ok(());
    };
    // SAFETY: the block is live until it is retired, and the caller gives it up.
    let size = unsafe {
        let size = heap::usable_size(block);
        retired::retire(start)?;
        size
    };
    if Scope::current().is_normal() {
        let (count, bytes) = retired::pending();
        pace::after_block(size, Pending { count, bytes });
    }
    Ok(())
}

/// How an entry left its cell.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Departure {
    Replaced,
    CellDropped,
}

/// Releases `entry` after a grace period. This cannot fail, and in normal code it may reclaim.
///
/// # Safety
///
/// `entry` is live and is the caller's to give away. No reader that pins from now on can reach
/// it, and any thread may release it.
#[inline(always)]
pub(crate) unsafe fn retire_entry(entry: NonNull<Entry>, departure: Departure, size: Size) {
    let is_normal = Scope::current().is_normal();
    let seat = if is_normal {
        Seat::own()
    } else {
        Seat::shared()
    };
    // SAFETY: the caller's promise.
    let retiree = unsafe { Retiree::new(entry, seat) };
    if !is_normal {
        seat.push(retiree);
    } else if let Err(retiree) = reclaimer::adopt(retiree, departure == Departure::CellDropped) {
        let bytes = retiree.bytes();
        seat.push(retiree);
        pace::after_entry(size.weigh(bytes));
    }
}

/// Makes an execution's shared state before its threads start. loom orders the thread that
/// makes a static before all who use it, which would hide races.
#[cfg(tenure_model)]
pub(crate) fn prepare_model() {
    backlog::prepare();
    clock::prepare();
    counters::prepare();
    reclaimer::prepare();
    retired::pending();
}

/// Joins the collector now, so that the thread's first pin allocates nothing.
pub(crate) fn prepare_thread() {
    drop(pin());
}
