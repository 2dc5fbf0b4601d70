//! An object's state word: its flags, its borrowers and its handles.

use core::ops::BitOr;
use core::sync::atomic::Ordering;

use crate::sync::AtomicU64;

/// A value of the state word, or an amount to change it by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct State(u64);

const FLAG_BITS: u32 = 8;
const COUNT_BITS: u32 = 28;

impl State {
    /// New borrows and upgrades are refused.
    pub(super) const CLOSED: Self = Self(1);
    /// Every finalizer has run.
    pub(super) const DONE: Self = Self(1 << 1);
    /// Some thread may sleep until the object [`has_ended`](Self::has_ended).
    pub(super) const WAITED: Self = Self(1 << 2);
    /// A weak reference may exist.
    pub(super) const DOWNGRADED: Self = Self(1 << 3);
    /// Some handle may have another address or type, or the value is read-only.
    pub(super) const VIEWED: Self = Self(1 << 4);
    /// The object has `Extras`, so more than its value is left to finalize.
    /// Cleared once it is `DONE` and has released its parents.
    pub(super) const EXTRAS: Self = Self(1 << 5);
    /// A finalizer or a child may have been added.
    pub(super) const ADDED_TO: Self = Self(1 << 6);
    /// The value has been moved out.
    pub(super) const DISARMED: Self = Self(1 << 7);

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

    /// Whether the finalizers have run and the parents are released.
    pub(super) fn has_ended(self) -> bool {
        self.has(Self::DONE) && !self.has(Self::EXTRAS)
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
        self.0.store(state.0, Ordering::Relaxed);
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
        let before = self.0.fetch_update(order, Ordering::Relaxed, change);
        before.ok().map(State)
    }
}
