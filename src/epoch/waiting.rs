//! Retired values that may have finalizers, kept apart by the cell that they left.
//!
//! They arrive on one list, and normal code sorts them into a queue for each cell.
//!
//! # Invariants
//!
//! - Any thread or handler may add a value, without waiting or allocating.
//! - No user's code runs under the lock, and no caller sleeps on it: in the child of a `fork`
//!   its holder may be gone.
//! - A value is counted as unfinished from its retirement until its finalizers have returned.

use core::sync::atomic::Ordering::Relaxed;
use std::collections::VecDeque;
use std::collections::btree_map::{BTreeMap, Entry};
#[cfg(not(tenure_model))]
use std::sync::Mutex;

#[cfg(tenure_model)]
use loom::sync::Mutex;

use super::entry::{CellId, Inbox, Retired};
use crate::grace::{self, Counters, Ticket};
use crate::heap::in_library;
use crate::os::coarse_millis;
use crate::sync::{global, plain};

/// How often a caller yields to the lock's holder before it leaves the work for later.
const YIELDS: usize = if cfg!(tenure_model) { 0 } else { 16 };

/// One cell's values, oldest first. It is never empty.
struct Queue {
    values: VecDeque<Retired>,
    /// A time, by `coarse_millis`, at which the oldest was waiting.
    since: u64,
}

impl Queue {
    /// Returns whether any value is left.
    fn move_ripe(&mut self, horizon: Ticket, ripe: &mut VecDeque<Retired>) -> bool {
        let has_passed = |value: &&Retired| value.ticket() <= horizon;
        let count = self.values.iter().take_while(has_passed).count();
        if count > 0 {
            ripe.extend(self.values.drain(..count));
            self.since = coarse_millis();
        }
        !self.values.is_empty()
    }
}

type Queues = BTreeMap<CellId, Queue>;

struct Waiting {
    inbox: Inbox,
    queues: Mutex<Queues>,
    /// How many values are in the two together. A model does not see it: it decides no access.
    count: plain::AtomicUsize,
}

global! {
    static WAITING: Waiting = Waiting {
        inbox: Inbox::new(),
        queues: Mutex::new(BTreeMap::new()),
        count: plain::AtomicUsize::new(0),
    };
    pub(super) static UNFINISHED: Counters = Counters::new();
}

#[inline]
pub(super) fn is_empty() -> bool {
    WAITING.count.load(Relaxed) == 0
}

/// Adds a value that has been stamped, and is counted as unfinished.
pub(super) fn add(value: Retired) {
    WAITING.count.fetch_add(1, Relaxed);
    WAITING.inbox.push(value);
}

/// Adds a value that was taken for plain data, and whose grace period is over.
#[cold]
pub(super) fn add_ripe(value: Retired) {
    let phase = UNFINISHED.current();
    UNFINISHED.raise(phase);
    value.stamp(Ticket::PASSED, phase);
    add(value);
}

/// Moves to `ripe` the values of one cell that no reader can reach. Returns whether the cell may
/// have more.
pub(super) fn take_of(cell: CellId, ripe: &mut VecDeque<Retired>) -> bool {
    let take = |queues: &mut Queues, ripe: &mut _| match queues.entry(cell) {
        Entry::Occupied(mut queue) => {
            let has_more = queue.get_mut().move_ripe(grace::horizon(), ripe);
            if !has_more {
                queue.remove();
            }
            has_more
        }
        Entry::Vacant(_) => false,
    };
    !is_empty() && take_with(ripe, take).unwrap_or(true)
}

/// Moves to `ripe` every value that no reader can reach. Returns the time since which the rest
/// have waited, if that is known.
pub(super) fn take_all(ripe: &mut VecDeque<Retired>) -> Option<u64> {
    let take = |queues: &mut Queues, ripe: &mut _| {
        let horizon = grace::horizon();
        queues.retain(|_, queue| queue.move_ripe(horizon, ripe));
        queues.values().map(|queue| queue.since).min()
    };
    (!is_empty()).then(|| take_with(ripe, take))??
}

/// Sorts the inbox and calls `take`, unless the lock cannot be had.
fn take_with<R>(
    ripe: &mut VecDeque<Retired>,
    take: impl FnOnce(&mut Queues, &mut VecDeque<Retired>) -> R,
) -> Option<R> {
    let mut queues = (0..=YIELDS).find_map(|attempt| {
        if attempt > 0 {
            std::thread::yield_now();
        }
        WAITING.queues.try_lock().ok()
    })?;
    let before = ripe.len();
    let result = in_library(|| {
        for value in WAITING.inbox.take().reversed() {
            let queue = queues.entry(value.cell()).or_insert_with(|| Queue {
                values: VecDeque::new(),
                since: coarse_millis(),
            });
            queue.values.push_back(value);
        }
        take(&mut queues, ripe)
    });
    if ripe.len() > before {
        WAITING.count.fetch_sub(ripe.len() - before, Relaxed);
    }
    Some(result)
}

/// Makes this execution's state, so that first use does not order a model's threads.
#[cfg(tenure_model)]
pub(super) fn prepare_model() {
    let _: (&Waiting, &Counters) = (&WAITING, &UNFINISHED);
}
