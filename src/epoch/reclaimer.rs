//! Runs grace periods, one at a time, and releases what they cover.
//!
//! # Invariants
//!
//! - Only normal code comes here, unpinned, and never from within a release.
//! - Finalizers run outside the lock. A thread waits for the lock only to hand back what it
//!   took, so the child of a `fork` cannot hang on it.
//! - What a finalizer retires keeps the round of the entry that ran it. So a barrier can wait
//!   for all that follows from one round, and for nothing that other writers add later.

use core::cell::Cell;
use core::mem;
#[cfg(not(tenure_model))]
use std::sync::{Mutex, MutexGuard};

#[cfg(tenure_model)]
use loom::sync::{Mutex, MutexGuard};

use super::backlog::{self, List, Retiree};
use super::{clock, counters};
use crate::heap::in_library;
use crate::heap::retired::{self, Retired};
use crate::os::coarse_millis;
use crate::sync::{global, local};

/// Numbers the times that the backlog has been taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Round(u64);

/// Entries that were taken in one round, or that their finalizers retired.
struct Batch {
    round: Round,
    entries: List,
}

/// A grace period under way, and all that waits for it.
struct Grace {
    /// The oldest round that waits here.
    round: Round,
    batches: Vec<Batch>,
    blocks: Retired,
    began_at: u64,
    ticket: clock::Ticket,
    watch: counters::Watch,
}

impl Grace {
    fn has_passed(&mut self) -> bool {
        // Both are asked, so that each clock moves while the other is held.
        self.watch.has_drained() & self.ticket.poll()
    }
}

struct Reclaimer {
    next: Round,
    grace: Option<Grace>,
    /// What finalizers have retired since the last grace period began.
    offspring: Vec<Batch>,
    /// The oldest round in the hands of each thread that is releasing.
    releasing: Vec<Round>,
}

global! {
    static RECLAIMER: Mutex<Reclaimer> = Mutex::new(Reclaimer {
        next: Round(0),
        grace: None,
        offspring: Vec::new(),
        releasing: Vec::new(),
    });
}

impl Reclaimer {
    /// Begins a grace period for all that has been retired, if anything has.
    fn seal(&mut self) -> Option<Grace> {
        let round = self.next;
        self.next.0 += 1;
        let mut batches = mem::take(&mut self.offspring);
        let (entries, blocks) = (backlog::take(), retired::take());
        if !entries.is_empty() {
            in_library(|| batches.push(Batch { round, entries }));
        }
        if batches.is_empty() && blocks.is_empty() {
            return None;
        }
        Some(Grace {
            round: batches
                .iter()
                .map(|batch| batch.round)
                .fold(round, Ord::min),
            batches,
            blocks,
            began_at: coarse_millis(),
            ticket: clock::Ticket::new(),
            watch: counters::Watch::default(),
        })
    }

    /// Takes a grace period that has passed. The caller reports back with `finish`.
    fn take_ripe(&mut self) -> Option<Grace> {
        if self.grace.is_none() {
            self.grace = self.seal();
        }
        let ripe = self.grace.take_if(Grace::has_passed)?;
        in_library(|| self.releasing.push(ripe.round));
        Some(ripe)
    }

    fn finish(&mut self, round: Round, offspring: Vec<Batch>) {
        if let Some(ours) = self.releasing.iter().position(|&other| other == round) {
            self.releasing.swap_remove(ours);
        }
        in_library(|| self.offspring.extend(offspring));
    }

    /// The oldest round of which anything is left.
    fn oldest(&self) -> Round {
        (self.offspring.iter().map(|batch| batch.round))
            .chain(self.grace.as_ref().map(|grace| grace.round))
            .chain(self.releasing.iter().copied())
            .fold(self.next, Ord::min)
    }
}

/// What the finalizers of the batch in hand have retired.
struct Brood {
    entries: List,
    /// Whether one of them dropped a cell, as each link of a chain of cells does.
    has_dropped_cell: bool,
}

local! {
    /// Set while the thread releases a batch.
    static BROOD: Cell<Option<Brood>> = Cell::new(None);
}

pub(super) fn is_releasing() -> bool {
    let peek = |slot: &Cell<Option<Brood>>| {
        let brood = slot.take();
        let is_set = brood.is_some();
        slot.set(brood);
        is_set
    };
    BROOD.try_with(peek).unwrap_or(false)
}

/// Keeps `retiree` with the batch that this thread is releasing, or hands it back.
#[inline]
pub(super) fn adopt(retiree: Retiree, from_dropped_cell: bool) -> Result<(), Retiree> {
    let Ok(Some(mut brood)) = BROOD.try_with(Cell::take) else {
        return Err(retiree);
    };
    brood.entries.push(retiree);
    brood.has_dropped_cell |= from_dropped_cell;
    BROOD.with(|slot| slot.set(Some(brood)));
    Ok(())
}

/// Releases all that `ripe` covers. Returns what the finalizers retired, and the
/// oldest round in which one dropped a cell.
fn release(ripe: Grace) -> (Vec<Batch>, Option<Round>) {
    let (mut batches, mut chained) = (ripe.batches, None::<Round>);
    // SAFETY: the blocks were taken before the grace period began, and it has passed.
    unsafe { ripe.blocks.free_all() };
    batches.retain_mut(|batch| {
        let entries = mem::replace(&mut batch.entries, List::new());
        let empty = Brood {
            entries: List::new(),
            has_dropped_cell: false,
        };
        // Only loom destroys `BROOD`. What is retired then goes to the backlog.
        _ = BROOD.try_with(|slot| slot.set(Some(empty)));
        // SAFETY: as for the blocks.
        unsafe { entries.release() };
        if let Ok(Some(brood)) = BROOD.try_with(Cell::take) {
            batch.entries.push_reversed(brood.entries);
            if brood.has_dropped_cell {
                chained = Some(chained.map_or(batch.round, |other| other.min(batch.round)));
            }
        }
        !batch.entries.is_empty()
    });
    (batches, chained)
}

/// An effort to reclaim all that was retired before it began.
#[derive(Default)]
pub(super) struct Sweep {
    /// The round that takes it, known from the first time that the lock is had.
    horizon: Option<Round>,
}

/// How far a sweep has come.
pub(super) enum Progress {
    Done,
    /// Something was released, and more is left.
    Moving,
    /// Readers or another thread are in the way. The grace period began at this time, if known.
    Held(Option<u64>),
}

impl Sweep {
    /// Does all that can be done without waiting.
    ///
    /// A chain of dropped cells is followed to its end, since it is finite. What a finalizer
    /// *stores* is left for the next call, since the new value's finalizer may store again.
    pub(super) fn advance(&mut self) -> Progress {
        let Ok(mut reclaimer) = RECLAIMER.try_lock() else {
            return Progress::Held(None);
        };
        let horizon = *self.horizon.get_or_insert(reclaimer.next);
        let mut has_moved = false;
        while let Some(ripe) = reclaimer.take_ripe() {
            has_moved = true;
            let (round, was_sealed_earlier) = (ripe.round, reclaimer.next <= horizon);
            drop(reclaimer);
            let (offspring, chained) = release(ripe);
            reclaimer = lock();
            reclaimer.finish(round, offspring);
            if !was_sealed_earlier && chained.is_none_or(|round| round > horizon) {
                break;
            }
        }
        match (reclaimer.oldest() > horizon, has_moved) {
            (true, _) => Progress::Done,
            (false, true) => Progress::Moving,
            (false, false) => Progress::Held(reclaimer.grace.as_ref().map(|grace| grace.began_at)),
        }
    }
}

fn lock() -> MutexGuard<'static, Reclaimer> {
    (RECLAIMER.lock()).expect("nothing panics under the reclaimer's lock")
}

/// Makes this execution's state, so that first use does not order a model's threads.
#[cfg(tenure_model)]
pub(super) fn prepare() {
    let _: &Mutex<Reclaimer> = &RECLAIMER;
}
