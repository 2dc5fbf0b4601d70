//! When free slices go back to the system.
//!
//! A free slice that is still resident is *idle*. Idle slices save page faults,
//! so some are kept: never more than [`bound`], and, while pages come and go,
//! none that stayed idle for a whole [`DELAY_MILLIS`]. The bound rises for a
//! program that at once takes back what the bound made it give up, and falls when a burst ends.
//! [`keep_idle`] replaces the rise and the delay with a figure of the program's.

use core::sync::atomic::Ordering::Relaxed;

use super::region::Keep;
use super::zone::Zone;
use super::{SLICE, reuse};
use crate::os;
use crate::sync::plain::{AtomicU64, AtomicUsize};
use crate::sync::relaxed::{Flag, Word};

const KEPT_SLICES: usize = (32 << 20) / SLICE;
/// The bound may rise by this much, or by as much as is in use.
const MOST_EARNED_SLICES: usize = (96 << 20) / SLICE;
const DELAY_MILLIS: u64 = 1000;

#[repr(align(64))]
struct Counts {
    in_use: AtomicUsize,
    /// The slices that are in use or idle.
    dirty: AtomicUsize,
    /// The idle slices that the last purge could not return, so as not to try at every release.
    stuck: Word,
    /// What the bound has purged, less what has been taken back, and when it last did.
    given_up: Word,
    given_up_at: AtomicU64,
    /// What the bound has risen by.
    earned: Word,
    period_start: AtomicU64,
    /// The bound before it has risen, and whether the program chose it.
    base: AtomicUsize,
    is_chosen: Flag,
}

static COUNTS: Counts = Counts {
    in_use: AtomicUsize::new(0),
    dirty: AtomicUsize::new(0),
    stuck: Word::zero(),
    given_up: Word::zero(),
    given_up_at: AtomicU64::new(0),
    earned: Word::zero(),
    period_start: AtomicU64::new(0),
    base: AtomicUsize::new(KEPT_SLICES),
    is_chosen: Flag::zero(),
};

fn idle() -> usize {
    COUNTS
        .dirty
        .load(Relaxed)
        .saturating_sub(COUNTS.in_use.load(Relaxed))
}

pub(crate) fn idle_bytes() -> usize {
    idle() * SLICE
}

/// Keeps up to this much free memory until a trim, or a quarter of what is in use if that is more.
pub fn keep_idle(bytes: usize) {
    COUNTS.is_chosen.set(true);
    COUNTS.base.store(bytes / SLICE, Relaxed);
    COUNTS.given_up.set(0);
    COUNTS.earned.set(0);
}

pub(crate) fn slices_in_use() -> usize {
    COUNTS.in_use.load(Relaxed)
}

fn bound() -> usize {
    (COUNTS.base.load(Relaxed) + earned_with(0)).max(slices_in_use() / 4)
}

fn earned_with(more: usize) -> usize {
    (COUNTS.earned.get() + more).min(slices_in_use().max(MOST_EARNED_SLICES))
}

fn lately_given_up() -> usize {
    let is_recent = || os::coarse_millis() < COUNTS.given_up_at.load(Relaxed) + DELAY_MILLIS;
    Some(COUNTS.given_up.get())
        .filter(|&slices| slices > 0 && is_recent())
        .unwrap_or(0)
}

pub(super) fn note_claim(slices: usize, newly_dirty: usize) {
    COUNTS.in_use.fetch_add(slices, Relaxed);
    if newly_dirty > 0 {
        note_idle(newly_dirty);
        note_fresh(newly_dirty);
    }
}

/// Counts slices as idle, unless they are also counted as in use.
pub(super) fn note_idle(slices: usize) {
    COUNTS.dirty.fetch_add(slices, Relaxed);
}

/// Notes that the program takes fresh slices where idle ones would have served.
pub(super) fn note_fresh(slices: usize) {
    let given_up = lately_given_up();
    let taken_back = given_up.min(slices);
    COUNTS.given_up.set(given_up - taken_back);
    COUNTS.earned.set(earned_with(taken_back));
}

pub(super) fn note_release(slices: usize) {
    COUNTS.in_use.fetch_sub(slices, Relaxed);
}

pub(super) fn note_purged(slices: usize) {
    COUNTS.dirty.fetch_sub(slices, Relaxed);
}

/// Purges what is over the bound or past the delay, after a release of `just_freed` slices.
pub(super) fn if_due(just_freed: usize) {
    if idle() > bound() + COUNTS.stuck.get() {
        let mut given_up = lately_given_up();
        // To keep a part of so large a burst would save little, and it may be the program's last.
        if given_up > KEPT_SLICES + MOST_EARNED_SLICES {
            COUNTS.earned.set(0);
        }
        // The margin spreads the cost of a pass over many releases.
        let margin = (bound() / 8).max(COUNTS.base.load(Relaxed) / 2);
        given_up += down_to(bound().saturating_sub(margin));
        if !COUNTS.is_chosen.get() {
            COUNTS.given_up.set(given_up);
            COUNTS.given_up_at.store(os::coarse_millis(), Relaxed);
        }
    }
    let (now, start) = (os::coarse_millis(), COUNTS.period_start.load(Relaxed));
    let is_due = now >= start + DELAY_MILLIS && !COUNTS.is_chosen.get();
    if is_due && COUNTS.period_start.swap(now, Relaxed) == start && idle() > 0 {
        let mut unneeded = purge(Keep::Recent);
        // Then nothing else has been released for a whole delay, or a new period would have begun.
        if start != 0 && now >= start + 2 * DELAY_MILLIS {
            unneeded += down_to(just_freed);
        }
        (COUNTS.earned).set(COUNTS.earned.get().saturating_sub(unneeded));
    }
}

/// Purges every idle slice, and starts again from the lowest bound.
pub(super) fn all() {
    down_to(0);
    COUNTS.given_up.set(0);
    COUNTS.earned.set(0);
}

/// Purges all but `kept` idle slices, keeping those that are likely to be claimed first. Returns how many.
fn down_to(kept: usize) -> usize {
    let wanted = idle().saturating_sub(kept);
    let purged = purge(Keep::First(kept));
    let left = idle().saturating_sub(kept);
    COUNTS.stuck.set(wanted.saturating_sub(purged).min(left));
    purged
}

#[cold]
fn purge(mut keep: Keep) -> usize {
    let mut purged = 0;
    // What is due depends on the clock and on earlier executions, which loom cannot replay.
    if !cfg!(tenure_loom_heap) {
        Zone::purge(&mut keep, |slices| {
            note_purged(slices);
            purged += slices;
        });
        // The regions have first call on what is kept, for their slices serve any request.
        purged += reuse::purge(keep);
    }
    purged
}
