//! Reading heaps' counts between the exits of threads.
//!
//! An exiting thread drains its lanes, and their counts are wrong meanwhile. Its user cannot know,
//! for `std::thread::scope` returns before that. So exits take a sequence lock. It is the whole
//! process's, because a lane's last page may end its heap, and so change that heap's parent.
//!
//! No model checks it: it guards no memory, and a model cannot sleep.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::patience::Patience;
use super::thread::Thread;
use crate::sync::plain::{AtomicU64, fence};

/// The exits that have begun, in the high half, and those that are under way, in the low one.
static EXITS: AtomicU64 = AtomicU64::new(0);
const ONE_BEGUN: u64 = 1 << 32;
const UNDER_WAY: u64 = ONE_BEGUN - 1;

pub(super) fn during_exit(give_up_lanes: impl FnOnce()) {
    EXITS.fetch_add(ONE_BEGUN + 1, Relaxed);
    // ORDERING: pairs with the fence in `between_exits`, which sees the count if it saw any change.
    fence(Release);
    give_up_lanes();
    // A reader that gave up has cleared the low half.
    let finish = |exits| (exits & UNDER_WAY != 0).then(|| exits - 1);
    // ORDERING: Release pairs with the Acquire load in `between_exits`, and shows the lanes.
    let _ = EXITS.fetch_update(Release, Relaxed, finish);
}

/// Repeats `read` until no exit has overlapped it. Scopes and exiting threads do not wait.
pub(super) fn between_exits<R>(mut read: impl FnMut() -> R) -> R {
    let mut patience = Patience::new();
    if patience.is_spent() || Thread::is_unavailable() {
        return read();
    }
    let undisturbed = patience.retry(|| {
        // ORDERING: Acquire pairs with the Release update in `during_exit`.
        let before = EXITS.load(Acquire);
        let result = (before & UNDER_WAY == 0).then(&mut read)?;
        // ORDERING: pairs with the fence in `during_exit`.
        fence(Acquire);
        (EXITS.load(Relaxed) == before).then_some(result)
    });
    undisturbed.unwrap_or_else(|| {
        // A thread that was exiting at a `fork` never finishes in the child. Wait for it only once.
        EXITS.fetch_and(!UNDER_WAY, Relaxed);
        read()
    })
}
