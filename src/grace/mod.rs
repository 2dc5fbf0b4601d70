//! Grace periods: telling when every reader that was pinned at some moment has unpinned.
//!
//! Time is a counter, the *period*. A reader publishes the period at which it pinned. A writer
//! that has unlinked something takes a [`Ticket`], which starts a new period. The ticket has
//! passed once no reader is pinned at an earlier one. This is userspace RCU with a 64-bit counter.
//!
//! # Invariants
//!
//! - Nothing here waits, allocates or runs a user's code, so `alloc`, `free` and any handler
//!   may call all of it.
//! - A reader never looks at other readers. Only [`horizon`] and [`is_quiet`] do.

mod counters;
mod index_set;
mod limbo;
mod reader;
mod record;

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

pub(crate) use counters::{Counters, Drain, Phase};
pub(crate) use limbo::{Flush, Limbo, Rounds};
pub(crate) use reader::{Section, flag_last_unpin, is_pinned};
#[cfg(tenure_model)]
pub use record::drop_idle_readers_eagerly;

use crate::sync::{AtomicU64, fence, global};

#[repr(align(128))]
struct Period {
    now: AtomicU64,
}

global! {
    /// It starts above zero, which stands for a reader that is not pinned.
    static PERIOD: Period = Period { now: AtomicU64::new(1) };
}

/// The first period in which a reader that pins cannot reach something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(pub(crate) u64);

impl Ticket {
    /// For what no reader can reach any more.
    pub(crate) const PASSED: Self = Self(0);

    /// Begins a grace period for all that the caller has unlinked.
    pub(crate) fn new() -> Self {
        // ORDERING: Release pairs with the Acquire in `horizon`, and with the fence of a reader
        // that pins in the new period. Both then see the unlinking. No model can fail without it,
        // because loom switches to that reader only after the scan's fence, which orders them too.
        Self(PERIOD.now.fetch_add(1, Release) + 1)
    }

    /// No earlier than any ticket that this thread has taken. It vouches for nothing.
    pub(crate) fn latest() -> Self {
        Self(PERIOD.now.load(Relaxed))
    }
}

/// The latest ticket that is known to have passed.
pub(crate) fn horizon() -> Ticket {
    // ORDERING: Acquire pairs with the Release in `Ticket::new`, so that the unlinking precedes
    // the fence. No model can fail without it, because a ticket reaches another thread only
    // through a list or a lock, which orders them too.
    let now = PERIOD.now.load(Acquire);
    fence_before_scan();
    Ticket(reader::oldest(now))
}

/// Whether no thread is pinned, so that what the caller has unlinked needs no ticket.
pub(crate) fn is_quiet() -> bool {
    fence_before_scan();
    !reader::any()
}

fn fence_before_scan() {
    // ORDERING: SeqCst pairs with the fence of a reader that pins. Either the scan sees that
    // reader, or the reader sees all that was unlinked before now.
    fence(SeqCst);
}

/// Makes an execution's shared state before its threads start. loom orders the thread that
/// makes a static before all who use it, which would hide races.
#[cfg(tenure_model)]
pub(crate) fn prepare_model() {
    let _: &Period = &PERIOD;
    reader::prepare_model();
}
