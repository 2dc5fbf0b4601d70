//! Decides when a writer stops to reclaim plain data and blocks.
//!
//! A writer reclaims after each retirement until it proves to be in a hot loop, and then
//! spreads the cost over a growing stride. Values with finalizers do not wait for a stride.

use core::cell::Cell;
use std::time::{Duration, Instant};

use super::entry::Permit;
use super::{backlog, finalize};
use crate::grace;
use crate::heap::retired;
use crate::os::coarse_millis;
use crate::os::tls::local;

/// The longest stride.
pub(super) const STRIDE: usize = 256;
/// A stride ends early once it holds this much.
const MAX_BYTES: usize = 256 << 10;
/// A loop is hot if it spends less than this on each retirement.
const HOT: Duration = Duration::from_micros(4);
/// How many hot strides of one entry come before the stride starts to double.
const WARM_UP: u32 = 16;

struct Pace {
    /// What the thread has retired since it last reclaimed.
    entries: Cell<u32>,
    bytes: Cell<usize>,
    /// How many strides in a row were hot.
    streak: Cell<u32>,
    /// When the thread last finished reclaiming, exactly and by the cheap clock.
    resumed_at: Cell<Option<Instant>>,
    tick: Cell<u64>,
}

local! {
    static PACE: Pace = Pace {
        entries: Cell::new(0),
        bytes: Cell::new(0),
        streak: Cell::new(0),
        resumed_at: Cell::new(None),
        tick: Cell::new(0),
    };
}

impl Pace {
    /// Counts a retirement, and says whether it ends the stride.
    #[inline]
    fn count(&self, bytes: usize) -> bool {
        self.entries.set(self.entries.get().saturating_add(1));
        self.bytes.set(self.bytes.get().saturating_add(bytes));
        self.entries.get() >= 1 << self.streak.get().saturating_sub(WARM_UP)
            || self.bytes.get() >= MAX_BYTES
            || coarse_millis() != self.tick.get()
    }

    fn end_stride(&self) {
        let allowance = HOT * self.entries.take();
        let is_hot = (self.resumed_at.get()).is_some_and(|start| start.elapsed() < allowance);
        let longer = (self.streak.get() + 1).min(WARM_UP + STRIDE.ilog2());
        self.streak.set(if is_hot { longer } else { 0 });
        self.bytes.set(0);
    }

    fn begin_stride(&self) {
        self.resumed_at.set(Some(Instant::now()));
        self.tick.set(coarse_millis());
    }
}

/// Counts a retirement by normal code, and says whether it ends the stride.
#[inline]
pub(super) fn count(bytes: usize, needs: Permit) -> bool {
    match cfg!(tenure_model) {
        // A model has no time. It reclaims whatever was just retired, and branches no further.
        true => needs == Permit::PlainData,
        false => PACE.with(|pace| pace.count(bytes)),
    }
}

/// Forgets that the thread was in a hot loop, since what it stores next may be large.
pub(super) fn cool_down() {
    if !cfg!(tenure_model) {
        PACE.with(|pace| pace.streak.set(0));
    }
}

/// Ends the stride of a thread in normal code: now, or when it unpins.
#[cold]
#[inline(never)]
pub(super) fn end_stride() {
    if grace::is_pinned() {
        grace::flag_last_unpin();
    } else if !cfg!(tenure_model) {
        PACE.with(Pace::end_stride);
        reclaim_memory();
        PACE.with(Pace::begin_stride);
    } else if !finalize::has_model_failed() {
        reclaim_memory();
    }
}

/// Reclaims all that runs none of a user's code. Releasing an object on an epoch heap retires its
/// block, so the blocks come second.
pub(super) fn reclaim_memory() {
    backlog::reclaim();
    retired::reclaim();
}
