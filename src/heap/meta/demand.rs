//! What a heap knows of those who wait for its room, and how a free tells them.
//!
//! A free never wakes a waiter itself, for it may be in a handler, or under any lock of the
//! program's. It only counts its bytes and, outside a scope, rings [`BELL`].

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::os::barrier;
use crate::os::bell::Bell;
use crate::scope::Scope;
use crate::sync::heap::AtomicUsize;
use crate::sync::relaxed::{Byte, Word};

/// A reason to ring: something has been freed in a heap that is watched.
pub(crate) const NEWS: u32 = 1;
/// A reason to ring that must not wait.
pub(crate) const URGENT: u32 = 2;

/// It is urgent each time that about this part of a heap's bound has been freed.
const URGENT_PARTS: usize = 8;

crate::sync::global! {
    pub(crate) static BELL: Bell = Bell::new();
}

/// Every field is an atomic, so a free may use this after the heap has ended.
pub(crate) struct Demand {
    watchers: AtomicUsize,
    /// The bytes that have been freed while it was watched. It wraps.
    freed: AtomicUsize,
    /// The logarithm of the bytes between urgent rings.
    urgent_bits: Byte,
    /// How many requests are in this heap's line. A newcomer goes behind them.
    pub(crate) waiters: Word,
}

impl Demand {
    pub(super) const fn new() -> Self {
        Self {
            watchers: AtomicUsize::new(0),
            freed: AtomicUsize::new(0),
            urgent_bits: Byte::zero(),
            waiters: Word::zero(),
        }
    }

    /// A [`barrier::heavy`] must follow, before the watcher looks at the heap.
    pub(crate) fn watch(&self, bound: usize) {
        (self.urgent_bits).set((bound / URGENT_PARTS).max(1).ilog2() as u8);
        self.watchers.fetch_add(1, Relaxed);
    }

    pub(crate) fn unwatch(&self) {
        self.watchers.fetch_sub(1, Relaxed);
    }

    /// If this is false, a later watcher sees what the caller has done so far.
    #[cfg_attr(tenure_optimized, inline(always))]
    pub(crate) fn is_watched(&self) -> bool {
        // ORDERING: pairs with the heavy half in `Watch::widen`.
        barrier::light();
        self.watchers.load(Relaxed) != 0
    }

    /// Follows whatever may have made room in the heap.
    #[cfg_attr(tenure_optimized, inline(always))]
    pub(crate) fn note_freed(&self, bytes: usize) {
        if self.is_watched() {
            self.ring(bytes);
        }
    }

    #[cold]
    #[inline(never)]
    fn ring(&self, bytes: usize) {
        // ORDERING: Release pairs with the Acquire in `freed`, and shows the room.
        let before = self.freed.fetch_add(bytes, Release);
        // A scope may have been promised no system call. The server's next retry finds the count,
        // except in a model, which has no retries.
        if !Scope::current().is_normal() && !cfg!(tenure_model) {
            return;
        }
        let changed = before ^ before.wrapping_add(bytes);
        // In a model the count differs between executions, and nobody pauses.
        let is_urgent =
            changed.wrapping_shr(self.urgent_bits.get().into()) != 0 && !cfg!(tenure_model);
        BELL.ring(if is_urgent { NEWS | URGENT } else { NEWS });
    }

    pub(crate) fn freed(&self) -> usize {
        // ORDERING: Acquire pairs with the Release in `ring`.
        self.freed.load(Acquire)
    }
}
