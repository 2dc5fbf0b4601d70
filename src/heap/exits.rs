//! Reading a heap's counts between the exits of its threads.
//!
//! An exiting thread drains its lanes, and their counts are wrong meanwhile. Its user cannot know,
//! for `std::thread::scope` returns before that. So each lane has a sequence lock for exits alone.
//!
//! No model checks it: it guards no memory, and a model cannot sleep.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::time::Duration;

use super::record::HeapCore;
use super::thread::Thread;
use crate::os::{self, scope::Scope};
use crate::sync::plain::{AtomicUsize, fence};

/// Together these make about half a second.
const ATTEMPTS: usize = 5000;
const PAUSE: Duration = Duration::from_micros(50);

/// Grows with each exit from a lane, and is odd during one. It outlasts the lane's heap.
pub(super) struct ExitMark(AtomicUsize);

impl ExitMark {
    pub(super) const fn zero() -> Self {
        Self(AtomicUsize::new(0))
    }

    /// Runs `give_up`, at whose end the lane may pass to another thread, even an exiting one.
    pub(super) fn during(&self, give_up: impl FnOnce()) {
        let next_odd = |mark: usize| (mark | 1).wrapping_add(2);
        let (Ok(before) | Err(before)) =
            (self.0).fetch_update(Relaxed, Relaxed, |mark| Some(next_odd(mark)));
        // ORDERING: pairs with the fence in `between_exits`, which sees the mark if it saw any change.
        fence(Release);
        give_up();
        self.end(next_odd(before));
    }

    fn end(&self, odd: usize) {
        // ORDERING: Release pairs with the Acquire in `get`, and shows the lane as it was left.
        let _ = (self.0).compare_exchange(odd, odd.wrapping_add(1), Release, Relaxed);
    }

    fn get(&self) -> usize {
        // ORDERING: Acquire pairs with the Release in `end`.
        self.0.load(Acquire)
    }
}

impl HeapCore {
    /// Repeats `read` until no exit has overlapped it. Scopes and exiting threads do not wait.
    pub(super) fn between_exits<R>(&self, mut read: impl FnMut() -> R) -> R {
        if cfg!(tenure_model) || !Scope::current().is_normal() || Thread::is_unavailable() {
            return read();
        }
        for _ in 0..ATTEMPTS {
            if let Some(before) = self.past_exits() {
                let result = read();
                // ORDERING: pairs with the fence in `ExitMark::during`.
                fence(Acquire);
                if self.past_exits() == Some(before) {
                    return result;
                }
            }
            os::sleep(PAUSE);
        }
        // A thread that was exiting at a `fork` never finishes in the child. Wait for it only once.
        for lane in self.lanes() {
            lane.exit_mark.end(lane.exit_mark.get() | 1);
        }
        read()
    }

    /// A number that each exit changes, or `None` during one.
    fn past_exits(&self) -> Option<usize> {
        self.lanes()
            .map(|lane| lane.exit_mark.get())
            .try_fold(0, |sum: usize, mark| {
                (mark % 2 == 0).then(|| sum.wrapping_add(mark))
            })
    }
}
