//! A heap's line of waiters.

use core::mem;
use core::task::Waker;
use core::time::Duration;
use std::time::Instant;

use super::Outcome;
use super::buffer::Buffer;
use crate::heap::room::{self, Watch};
use crate::heap::{AllocCause, Heap};
use crate::object::{LibraryMap, new_map};
use crate::os::process_id;

/// A line without news is tried again after this long, then after twice that, and so on.
const FIRST_RETRY: Duration = Duration::from_millis(1);
const LONGEST_RETRY: Duration = Duration::from_millis(256);

#[derive(Clone, Copy)]
pub(super) struct Wish {
    pub(super) bytes: usize,
    /// The process in which a thread is blocked for it. The child of a `fork` lacks that thread.
    pub(super) blocked_in: Option<u32>,
}

pub(super) enum Waiter {
    Waiting { wish: Wish, waker: Waker },
    Served(Outcome),
}

/// When the server should next try a line.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Due {
    /// It has a new first waiter, or something has been freed.
    Now,
    At(Instant),
    /// Nobody is waiting.
    Never,
}

pub(super) struct Line {
    /// There from the first attempt until nobody waits. It comes first, to end before the handle.
    watch: Option<Watch>,
    heap: Heap,
    /// By number. The numbers of those that have left are missing.
    waiters: LibraryMap<Waiter>,
    /// The number of the first that is waiting, or `next`.
    first: usize,
    next: usize,
    due: Due,
    retry: Duration,
}

impl Line {
    pub(super) fn new(heap: Heap) -> Self {
        Self {
            watch: None,
            heap,
            waiters: new_map(),
            first: 0,
            next: 0,
            due: Due::Never,
            retry: FIRST_RETRY,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    /// How many have not been served.
    pub(super) fn waiting(&self) -> usize {
        self.heap.core().demand.waiters.get()
    }

    pub(super) fn due(&self) -> Due {
        match self.watch.as_ref().is_some_and(Watch::has_news) {
            true => Due::Now,
            false => self.due,
        }
    }

    pub(super) fn waiter(&mut self, number: usize) -> Option<&mut Waiter> {
        self.waiters.get_mut(&number)
    }

    /// Returns the waiter's number, and whether it is the first.
    pub(super) fn join(&mut self, wish: Wish, waker: Waker) -> (usize, bool) {
        let number = self.next;
        self.waiters.insert(number, Waiter::Waiting { wish, waker });
        self.next += 1;
        self.heap.core().demand.waiters.add(1);
        if number == self.first {
            self.due = Due::Now;
        }
        (number, number == self.first)
    }

    /// Returns the waiter, and whether it was the first.
    pub(super) fn leave(&mut self, number: usize) -> Option<(Waiter, bool)> {
        let (waiter, was_first) = (self.waiters.remove(&number)?, number == self.first);
        if let Waiter::Waiting { .. } = waiter {
            self.note_one_fewer();
        }
        Some((waiter, was_first))
    }

    /// Allocates for the first waiter. Returns its waker, unless it must go on waiting.
    pub(super) fn serve_first(&mut self, now: Instant) -> Option<Waker> {
        let &Waiter::Waiting { wish, .. } = self.waiters.get(&self.first)? else {
            return None;
        };
        if (wish.blocked_in).is_some_and(|process| process != process_id()) {
            return self.fail_first(AllocCause::TimedOut);
        }
        self.retry = match self.due() {
            Due::Now => FIRST_RETRY,
            _ => LONGEST_RETRY.min(self.retry * 2),
        };
        self.due = Due::At(now + self.retry);
        // SAFETY: our handle outlives the watch, and the attempt is for these bytes.
        let outcome = unsafe {
            let watch = (self.watch).get_or_insert_with(|| Watch::new(self.heap.core()));
            Buffer::of_attempt(watch.attempt(wish.bytes), wish.bytes)?
        };
        self.finish_first(outcome)
    }

    /// Fails the first waiter, if there is one. Returns its waker.
    pub(super) fn fail_first(&mut self, cause: AllocCause) -> Option<Waker> {
        (self.first < self.next).then_some(())?;
        self.finish_first(Err(room::fail(self.heap.core(), cause)))
    }

    fn finish_first(&mut self, outcome: Outcome) -> Option<Waker> {
        let waiter = mem::replace(self.waiter(self.first)?, Waiter::Served(outcome));
        self.note_one_fewer();
        match waiter {
            Waiter::Waiting { waker, .. } => Some(waker),
            Waiter::Served(_) => None,
        }
    }

    fn note_one_fewer(&mut self) {
        self.heap.core().demand.waiters.sub(1);
        let is_waiting =
            |number: &usize| matches!(self.waiters.get(number), Some(Waiter::Waiting { .. }));
        match (self.first..self.next).find(is_waiting) {
            Some(first) if first == self.first => {}
            Some(first) => (self.first, self.due) = (first, Due::Now),
            None => (self.first, self.due, self.watch) = (self.next, Due::Never, None),
        }
    }
}
