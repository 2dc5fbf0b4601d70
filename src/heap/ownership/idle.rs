//! Releasing the lanes that their threads have stopped using.
//!
//! There is no background thread. A reading of a heap looks at that heap's lanes, and while the
//! process is [crowded](allowance::is_crowded), a free that closes a page looks at every heap's.

use core::sync::atomic::Ordering::Relaxed;

use super::ticket::PARKED;
use super::{relief, roster, sweep};
use crate::heap::lane::allowance;
use crate::heap::meta::builtin::{LIBRARY, STANDARD};
use crate::heap::meta::heap::{HEAPS, HeapCore};
use crate::heap::meta::lane::Lane;
use crate::os;
use crate::scope::Scope;
use crate::space::Pause;
use crate::sync::plain::AtomicU64;

/// A reading that has more lanes than this to add up releases those that are idle.
const FEW_LANES: usize = 8;
/// A lane is idle once looks have found it unchanged for this long.
const IDLE_MILLIS: u32 = 50;
/// A round puts the next one off by a millisecond for this many records, which bounds its share of the time.
const RECORDS_PER_MILLI: usize = 16;

/// When the next round of all heaps may begin.
static NEXT_ROUND: AtomicU64 = AtomicU64::new(0);

/// Releases the lanes of threads that have exited or gone idle, so that later readings skip them.
pub(crate) fn before_reading(heap: &'static HeapCore) {
    relief::finish_exits(heap);
    if heap.lanes.in_use().nth(FEW_LANES).is_some() && Scope::current().is_normal() {
        roster::prune(heap);
        if sweep::can_take_lanes()
            && heap.lanes.in_use().filter(|lane| is_idle(lane)).count() > FEW_LANES
        {
            sweep::some(heap, is_idle, &mut |_| {});
        }
    }
}

/// Releases the idle lanes of every heap, if that is due. The caller has left its lane.
#[inline]
pub(crate) fn after_closing_page() {
    if allowance::is_crowded() {
        round_if_due();
    }
}

#[cold]
#[inline(never)]
fn round_if_due() {
    if is_round_due() {
        release_all();
    }
}

/// Makes a round now, for normal code.
pub(crate) fn release_all() {
    let _pause = Pause::new();
    round();
}

/// Returns whether the caller is to make the next round.
fn is_round_due() -> bool {
    // Whatever has begun a pause is too deep already.
    if !Scope::current().is_normal() || Pause::is_on() {
        return false;
    }
    let (now, due) = (os::coarse_millis(), NEXT_ROUND.load(Relaxed));
    let next = now + u64::from(IDLE_MILLIS);
    now >= due && (NEXT_ROUND.compare_exchange(due, next, Relaxed, Relaxed)).is_ok()
}

fn round() {
    let mut records = 0;
    for heap in [&STANDARD, &LIBRARY].into_iter().chain(HEAPS.iter()) {
        records += 1;
        if heap.lanes.charged.load(Relaxed) > 0 {
            records += relief::pinned(heap, || release_idle(heap)).unwrap_or(0);
        }
    }
    NEXT_ROUND.fetch_add((records / RECORDS_PER_MILLI) as u64, Relaxed);
}

/// Returns how many lanes are left.
fn release_idle(heap: &HeapCore) -> usize {
    // A request that cannot be redeemed would only cost a thread its lane as it wakes.
    let is_wanted = |lane: &Lane| {
        (sweep::can_take_lanes() || lane.owner.load(Relaxed) == PARKED) && is_idle(lane)
    };
    roster::prune(heap);
    if heap.lanes.in_use().any(is_wanted) {
        sweep::some(heap, is_wanted, &mut |_| {});
    }
    heap.lanes.in_use().count()
}

/// A guess, since the fast paths leave no other trace than in the bins.
fn is_idle(lane: &Lane) -> bool {
    let digest = lane.classes().fold(1_usize, |digest, class| {
        let bin = lane.bin(class).head.get().addr() ^ lane.balance(class) as usize;
        digest.wrapping_mul(31).wrapping_add(bin)
    }) as u32;
    let now = os::coarse_millis() as u32;
    if lane.digest.get() != digest {
        lane.digest.set(digest);
        lane.digested_at.set(now);
    }
    now.wrapping_sub(lane.digested_at.get()) >= IDLE_MILLIS
}
