//! An object's state word: its phase, four marks, its borrowers and its handles.
//!
//! ```text
//!               close                  finish               end
//!     Open ──────────────▶ Closed ──────────────▶ Finalized ────▶ Ended
//!     │  ▲                   ▲
//! take│  │give_back          │ close
//!     ▼  │                   │
//!     Taken ─────────────────┘
//! ```
//!
//! | Step | Taken by | Needs |
//! |---|---|---|
//! | `take` | `try_close`, `consume`, `into_inner` | no borrower but the taker |
//! | `give_back` | a `try_close` that failed | |
//! | `close` | `finalize`, a parent's closer, the last handle, a taker that has freed the value | |
//! | `finish` | the one job that the last borrower made | the finalizers have run |
//! | `end` | that job | the parents are released |
//!
//! A taken object may be closed by anyone. The taker is a borrower, so the finalizers wait for it,
//! and the constructor's is skipped unless it gives the value back. An object with no parent
//! finishes and ends in one step. One that nobody else can reach is freed with no step at all.

use core::ops::BitOr;
use core::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};

use crate::sync::AtomicU64;

/// Where an object is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Open,
    /// One caller has the value, and may free it. Others are refused meanwhile.
    Taken,
    /// New borrows and upgrades are refused for good.
    Closed,
    /// Every finalizer has run.
    Finalized,
    /// The parents are released too.
    Ended,
}

/// A value of the state word, or an amount to change it by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct State(u64);

const FLAG_BITS: u32 = 8;
const COUNT_BITS: u32 = 28;

impl State {
    // The phase.
    pub(super) const TAKEN: Self = Self(1);
    pub(super) const CLOSED: Self = Self(1 << 1);
    const FINISHED: Self = Self(1 << 2);
    /// Set from the start on an object that has `Extras`, and cleared at its end.
    pub(super) const TIED: Self = Self(1 << 3);

    // The marks. Each rules out a short cut.
    /// A thread or a future may wait for the end.
    pub(super) const WAITED: Self = Self(1 << 4);
    /// A weak reference may exist.
    pub(super) const DOWNGRADED: Self = Self(1 << 5);
    /// Some handle may have another address or type, or the value is read-only.
    pub(super) const VIEWED: Self = Self(1 << 6);
    /// A finalizer or a child may have been added.
    pub(super) const ADDED_TO: Self = Self(1 << 7);

    pub(super) const BORROW: Self = Self(1 << FLAG_BITS);
    pub(super) const HANDLE: Self = Self(1 << (FLAG_BITS + COUNT_BITS));
    pub(super) const HOLD: Self = Self(Self::HANDLE.0 | Self::BORROW.0);

    /// The top bit of each count. The room above it absorbs threads that race past the limit.
    pub(super) const TOO_MANY_BORROWS: Self = Self(Self::BORROW.0 << (COUNT_BITS - 1));
    pub(super) const TOO_MANY_HANDLES: Self = Self(Self::HANDLE.0 << (COUNT_BITS - 1));
    pub(super) const TOO_MANY: Self = Self(Self::TOO_MANY_BORROWS.0 | Self::TOO_MANY_HANDLES.0);

    /// Whether any of `flags` is set.
    #[inline]
    pub(super) fn has(self, flags: Self) -> bool {
        self.0 & flags.0 != 0
    }

    #[inline]
    pub(super) fn without(self, flags: Self) -> Self {
        Self(self.0 & !flags.0)
    }

    #[inline]
    pub(super) fn plus(self, counts: Self) -> Self {
        Self(self.0.wrapping_add(counts.0))
    }

    #[inline]
    pub(super) fn minus(self, flags: Self) -> Self {
        Self(self.0.wrapping_sub(flags.0))
    }

    #[inline]
    pub(super) fn phase(self) -> Phase {
        match self {
            _ if self.has(Self::FINISHED) && self.has(Self::TIED) => Phase::Finalized,
            _ if self.has(Self::FINISHED) => Phase::Ended,
            _ if self.has(Self::CLOSED) => Phase::Closed,
            _ if self.has(Self::TAKEN) => Phase::Taken,
            _ => Phase::Open,
        }
    }

    #[inline]
    pub(super) fn handles(self) -> u32 {
        (self.0 / Self::HANDLE.0) as u32
    }

    #[inline]
    pub(super) fn borrows(self) -> u32 {
        (self.0 % Self::HANDLE.0 / Self::BORROW.0) as u32
    }

    /// Whether `counts` is all there is: nobody else can reach the object, and
    /// only its own value is left to finalize.
    #[inline]
    pub(super) fn is_only(self, counts: Self) -> bool {
        self.without(Self::VIEWED) == counts
    }
}

impl BitOr for State {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// The word itself. Each change returns the state before it.
pub(super) struct AtomicState(AtomicU64);

impl AtomicState {
    #[inline]
    pub(super) fn new(state: State) -> Self {
        Self(AtomicU64::new(state.0))
    }

    #[inline]
    #[cfg_attr(tenure_loom_weaken, track_caller)]
    pub(super) fn load(&self, order: Ordering) -> State {
        State(self.0.load(order))
    }

    /// For an object that no other thread can reach.
    #[inline]
    pub(super) fn store(&self, state: State) {
        self.0.store(state.0, Relaxed);
    }

    #[inline]
    #[cfg_attr(tenure_loom_weaken, track_caller)]
    pub(super) fn add(&self, counts: State, order: Ordering) -> State {
        State(self.0.fetch_add(counts.0, order))
    }

    #[inline]
    #[cfg_attr(tenure_loom_weaken, track_caller)]
    pub(super) fn subtract(&self, counts: State, order: Ordering) -> State {
        State(self.0.fetch_sub(counts.0, order))
    }

    #[inline]
    #[cfg_attr(tenure_loom_weaken, track_caller)]
    pub(super) fn set(&self, flags: State, order: Ordering) -> State {
        State(self.0.fetch_or(flags.0, order))
    }

    /// Applies `change` atomically, unless it gives `None`.
    #[inline]
    #[cfg_attr(tenure_loom_weaken, track_caller)]
    pub(super) fn update(
        &self,
        order: Ordering,
        change: impl Fn(State) -> Option<State>,
    ) -> Option<State> {
        let change = |word| change(State(word)).map(|state| state.0);
        let before = self.0.fetch_update(order, Relaxed, change);
        before.ok().map(State)
    }
}

/// The steps of the diagram.
impl AtomicState {
    /// Counts the caller as the only borrower. Fails unless the object is open and has none.
    pub(super) fn take(&self) -> bool {
        let take = |state: State| {
            (state.phase() == Phase::Open && state.borrows() == 0)
                .then(|| state.plus(State::TAKEN | State::BORROW))
        };
        // ORDERING: Acquire pairs with the Release of each borrower that has left.
        self.update(Acquire, take).is_some()
    }

    /// Like [`Self::take`], for a caller that is the only borrower already.
    pub(super) fn take_borrowed(&self) {
        self.set(State::TAKEN, Relaxed);
    }

    /// Undoes [`Self::take`], the borrow included.
    pub(super) fn give_back(&self) -> State {
        // ORDERING: Release pairs with the Acquire of the next call, taker or closer.
        self.subtract(State::TAKEN | State::BORROW, Release)
    }

    /// Whoever finds the object not yet closed is its closer.
    pub(super) fn close(&self) -> State {
        // ORDERING: Acquire pairs with the Release of borrowers that have left and of
        // `missed_child`. What the closer did goes on through `leave` or its own job.
        self.set(State::CLOSED, Acquire)
    }

    /// Also ends an object that has no `Extras`.
    pub(super) fn finish(&self) -> State {
        self.publish(State::FINISHED)
    }

    pub(super) fn end(&self) -> State {
        self.publish(State(0).minus(State::TIED))
    }

    /// Both steps at once, for an object that has `Extras`.
    pub(super) fn finish_and_end(&self) -> State {
        self.publish(State::FINISHED.minus(State::TIED))
    }

    fn publish(&self, change: State) -> State {
        // ORDERING: Release pairs with the Acquire in `has_reached`.
        self.add(change, Release)
    }

    pub(super) fn has_reached(&self, phase: Phase) -> bool {
        // ORDERING: Acquire pairs with `publish`, and shows what the finalizers did.
        self.load(Acquire).phase() >= phase
    }
}
