//! Waiting out work on a heap that its user cannot know of.
//!
//! Each kind of such work takes a sequence lock that never makes it wait. The lock is the whole
//! process's, because the work may end a heap, and so change that heap's parent.
//!
//! No model checks it: it guards no memory, and a model cannot sleep.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::patience::Patience;
use crate::sync::plain::{AtomicU64, fence};

/// An exiting thread, or whoever finishes its work, drains its lanes. Their counts are wrong meanwhile.
/// `std::thread::scope` returns before that.
pub(super) static EXITS: Activity = Activity(AtomicU64::new(0));

/// A report pins each heap in turn, and a pinned heap keeps its handle to its parent.
pub(super) static REPORTS: Activity = Activity(AtomicU64::new(0));

/// How many times the work has begun, in the high half, and is under way, in the low one.
pub(super) struct Activity(AtomicU64);

const ONE_BEGUN: u64 = 1 << 32;
const UNDER_WAY: u64 = ONE_BEGUN - 1;

impl Activity {
    pub(super) fn during<R>(&self, work: impl FnOnce() -> R) -> R {
        self.0.fetch_add(ONE_BEGUN + 1, Relaxed);
        // ORDERING: pairs with the fence in `between`, which sees the count if it saw any change.
        fence(Release);
        let result = work();
        // A reader that gave up has cleared the low half.
        let finish = |counts| (counts & UNDER_WAY != 0).then(|| counts - 1);
        // ORDERING: Release pairs with the Acquire load in `between`, and shows what was done.
        let _ = self.0.fetch_update(Release, Relaxed, finish);
        result
    }

    /// Repeats `read` until the work has not overlapped it, or patience is spent.
    pub(super) fn between<R>(&self, mut read: impl FnMut() -> R) -> R {
        let mut patience = Patience::new();
        if patience.is_spent() {
            return read();
        }
        let undisturbed = patience.retry(|| {
            // ORDERING: Acquire pairs with the Release update in `during`.
            let before = self.0.load(Acquire);
            let result = (before & UNDER_WAY == 0).then(&mut read)?;
            // ORDERING: pairs with the fence in `during`.
            fence(Acquire);
            (self.0.load(Relaxed) == before).then_some(result)
        });
        undisturbed.unwrap_or_else(|| {
            // Work that was under way at a `fork` never finishes in the child. Wait only once.
            self.0.fetch_and(!UNDER_WAY, Relaxed);
            read()
        })
    }
}
