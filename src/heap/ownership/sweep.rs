//! Taking a heap's lanes back from their threads, and releasing them. The caller keeps the heap alive.

use core::sync::atomic::Ordering::{Acquire, Relaxed};

use super::roster;
pub(crate) use super::ticket::can_take_lanes;
use super::ticket::{self, HELD, PARKED, Ticket};
use super::wait::Backoff;
use crate::heap::meta::heap::HeapCore;
use crate::heap::meta::lane::Lane;

/// Looks at a lane that the sweep holds, before it is flushed.
pub(crate) type Visit<'a> = &'a mut dyn FnMut(&'static Lane);

/// Releases every lane whose thread is outside it. The others' threads do it as they leave, or at their next call.
///
/// Returns false if a thread that stays asleep would keep its lane.
pub(crate) fn all(heap: &HeapCore) -> bool {
    some(heap, |_| true, &mut |_| {})
}

/// Like [`all`], for the lanes that are `wanted`.
pub(crate) fn some(heap: &HeapCore, wanted: fn(&Lane) -> bool, visit: Visit<'_>) -> bool {
    roster::meet(heap);
    let mut ticket = Ticket::new();
    for lane in heap.lanes.in_use().filter(|lane| wanted(lane)) {
        ticket.request(lane);
    }
    let is_complete = ticket.fence();
    for lane in heap.lanes.in_use() {
        match (ticket.noted_request(lane), lane.owner.load(Relaxed)) {
            (Some(request), _) => redeem(lane, &ticket, Some(request), visit),
            (None, PARKED) if wanted(lane) => redeem(lane, &ticket, None, visit),
            (None, word) if ticket::is_request(word) && is_complete => _ = one(lane, visit),
            _ => {}
        }
    }
    roster::prune(heap);
    is_complete
}

/// Like [`all`], for one lane.
pub(crate) fn one(lane: &'static Lane, visit: Visit<'_>) -> bool {
    let mut ticket = Ticket::new();
    let request = ticket.request(lane);
    let is_complete = ticket.fence();
    redeem(lane, &ticket, request, visit);
    is_complete
}

fn redeem(lane: &'static Lane, ticket: &Ticket, request: Option<*mut ()>, visit: Visit<'_>) {
    let request = request.filter(|&request| ticket.vouches_for(lane, request));
    // An attempt counts as a release, which would make a reading that sweeps start again.
    if request.is_none() && lane.owner.load(Relaxed) != PARKED {
        return;
    }
    roster::release_if(lane, || {
        // The thread may have parked the lane as it exited.
        let is_held =
            request.is_some_and(|request| ticket::redeem(lane, request)) || ticket::try_adopt(lane);
        if is_held {
            visit(lane);
        }
        is_held
    });
}

/// Like [`all`], and waits until each lane that was in use has been released. Returns how many were out of reach.
pub(crate) fn and_wait(heap: &HeapCore, mut backoff: Backoff, visit: Visit<'_>) -> usize {
    some(heap, |_| true, visit);
    let mut is_released = |lane| {
        let attempt = || {
            let is_in_reach = !is_changing_hands(lane) || one(lane, visit);
            let is_released = !is_changing_hands(lane);
            (is_released || !is_in_reach).then_some(is_released)
        };
        backoff.retry(attempt).unwrap_or(false)
    };
    heap.lanes
        .in_use()
        .filter(|lane| !is_released(lane))
        .count()
}

/// Like [`and_wait`], and gives the threads whose lanes are out of reach a moment to hand them over.
pub(crate) fn and_insist(heap: &HeapCore, visit: Visit<'_>) -> usize {
    let mut missed = and_wait(heap, Backoff::new(), visit);
    Backoff::brief().retry(|| {
        if missed > 0 {
            missed = heap
                .lanes
                .in_use()
                .filter(|lane| is_changing_hands(lane))
                .count();
        }
        (missed == 0).then_some(())
    });
    missed
}

/// After a sweep, a lane that is bound with no request has been bound anew.
fn is_changing_hands(lane: &Lane) -> bool {
    // ORDERING: Acquire pairs with the Release in `roster::release`, and shows the flush.
    let word = lane.owner.load(Acquire);
    word == HELD || word == PARKED || ticket::is_request(word)
}
