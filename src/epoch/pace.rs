//! Decides when a writer stops to reclaim.
//!
//! A writer reclaims after each retirement until it proves to be in a hot loop, and then
//! spreads the cost over a growing stride. Only plain data gets a long one: any other value
//! may own a lot, and neither its size nor the time since the last store shows how much.

use core::cell::Cell;
use std::time::{Duration, Instant};

use super::reclaimer::{self, Progress, Sweep};
use super::{Pending, guard};
use crate::heap::retired;
use crate::os::coarse_millis;
use crate::sync::local;

/// The longest stride.
pub(crate) const STRIDE: usize = 256;
/// A stride ends early once it holds this much.
const MAX_BYTES: usize = 256 << 10;
/// A loop is hot if it spends less than this on each retirement.
const HOT: Duration = Duration::from_micros(4);
/// How many hot strides of one entry come before the stride starts to double.
const WARM_UP: u32 = 16;

/// Whether an entry's bytes are all that its release gives back.
#[derive(Clone, Copy)]
pub(crate) enum Size {
    Known,
    Unknown,
}

impl Size {
    /// What an entry counts for in a stride, which three of unknown size fill.
    #[inline]
    pub(super) fn weigh(self, bytes: usize) -> usize {
        match self {
            Self::Known => bytes,
            Self::Unknown => bytes.max(MAX_BYTES.div_ceil(3)),
        }
    }
}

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

/// Reclaims if it is time to, after normal code has retired an entry.
#[inline]
pub(super) fn after_entry(bytes: usize) {
    // A model has no time, and should reach reclamation at every chance.
    if cfg!(tenure_model) || PACE.with(|pace| pace.count(bytes)) {
        reclaim();
    }
}

/// The same for a bare block. No finalizer waits on it, so a few may gather first.
pub(super) fn after_block(bytes: usize, blocks: Pending) {
    let have_gathered = blocks.count >= STRIDE || blocks.bytes >= MAX_BYTES;
    if have_gathered && !reclaimer::is_releasing() {
        after_entry(bytes);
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
pub(super) fn reclaim() {
    if guard::is_pinned() {
        guard::reclaim_after_unpinning();
    } else if cfg!(tenure_model) {
        // An execution that has failed is not worth a second panic, which would abort.
        if !std::thread::panicking() && !reclaimer::is_releasing() {
            Sweep::default().advance();
        }
    } else if !reclaimer::is_releasing() {
        PACE.with(Pace::end_stride);
        let is_done = matches!(Sweep::default().advance(), Progress::Done);
        // What the finalizers freed on epoch heaps would otherwise double the next stride's garbage.
        if is_done && retired::pending().1 >= MAX_BYTES {
            Sweep::default().advance();
        }
        PACE.with(Pace::begin_stride);
    }
}
