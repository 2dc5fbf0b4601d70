//! Allocation's general path, which serves every heap and every request.

use core::alloc::Layout;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

use super::{retired, stats};
use crate::heap::base::error::{AllocCause, AllocError};
use crate::heap::base::options::{Checks, Reclaim};
use crate::heap::base::request::{Access, Purpose, Request};
use crate::heap::base::size_class::SizeClass;
use crate::heap::bump::cursors::Cursors;
use crate::heap::check::redzone::{self, Guarded};
use crate::heap::check::watch;
use crate::heap::lane::{allowance, leases};
use crate::heap::meta::builtin::{self, STANDARD};
use crate::heap::meta::heap::{HeapCore, bar};
use crate::heap::ownership::binding::LaneGuard;
use crate::heap::ownership::relief;
use crate::heap::page::carve::{History, Taken};
use crate::heap::page::{open, search};
use crate::heap::stack;
use crate::os::checker;
use crate::scope::Scope;
use crate::space::{MAX_BYTES, SLICE};

/// A lane that has been denied its allowance this often has all lanes start afresh, for those
/// that hold the allowance may be asleep.
const MOST_DENIALS: u32 = 1 << 16;

/// A block, as its user sees it.
struct Served {
    start: NonNull<u8>,
    usable: usize,
    is_zero: bool,
}

/// # Safety
///
/// The caller has the access that the request names, throughout the call.
/// If the heap is an arena's, it is the calling thread's default.
#[inline(never)]
pub(super) unsafe fn alloc(
    mut heap: &'static HeapCore,
    layout: Layout,
    request: Request,
) -> Result<NonNull<u8>, AllocError> {
    if heap.is_arena() {
        // SAFETY: an arena that is a thread's default is that thread's.
        match unsafe { Cursors::of(heap) }.alloc(layout, request) {
            Err(error) if error.cause() == AllocCause::Busy => heap = &STANDARD,
            outcome => return outcome,
        }
    }
    let heap = builtin::settle(heap);
    let config = heap.config();
    if config.reclaim == Reclaim::Epoch {
        retired::reclaim_if_due(heap);
    }
    let outcome = admit(heap, layout, request).and_then(|()| {
        let guards = (config.checks == Checks::Full).then(|| redzone::overhead(layout.align()));
        let size = layout.size() + config.tail_bytes() + guards.unwrap_or(0);
        let bytes = (size + layout.align()).next_multiple_of(SLICE);
        relief::with_relief(heap, bytes, || serve(heap, size, layout, request))
            .map_err(|error| explain(heap, error))
    });
    match outcome {
        Ok(served) => Ok(hand_over(heap, served, layout, request)),
        Err(error) => {
            heap.failed_allocs.fetch_add(1, Relaxed);
            Err(error)
        }
    }
}

#[inline]
fn admit(heap: &HeapCore, layout: Layout, request: Request) -> Result<(), AllocError> {
    // Whoever comes with a block has chosen the heap already.
    if !heap.admits_thread() && request.access == Access::Handle {
        return Err(AllocCause::WrongThread.into());
    }
    if layout.size() > MAX_BYTES || layout.align() > MAX_BYTES {
        return Err(AllocCause::TooLarge.into());
    }
    let is_past = |limit| stats::sum(heap).live_bytes + layout.size() > limit;
    if heap.config().live_limit.is_some_and(is_past) {
        return Err(AllocCause::Exhausted.into());
    }
    let gate = heap.gate.load(Relaxed);
    let count_down = || {
        heap.countdown
            .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1))
    };
    if gate & bar::COUNTDOWN != 0 && count_down().is_err() {
        return Err(AllocCause::Injected.into());
    }
    if gate & bar::NEW_TO_GLOBAL != 0 && request.purpose == Purpose::Global {
        heap.gate.fetch_and(!bar::NEW_TO_GLOBAL, Relaxed);
    }
    Ok(())
}

fn explain(heap: &HeapCore, error: AllocError) -> AllocError {
    match error.cause().is_shortage() && heap.refs.has_retired() {
        true => AllocCause::PendingReclaim.into(),
        false => error,
    }
}

/// Takes a block of `size`, which leaves room for what the heap keeps beside the user's bytes.
#[inline]
fn serve(
    heap: &'static HeapCore,
    size: usize,
    layout: Layout,
    request: Request,
) -> Result<Served, AllocError> {
    let is_object = request.purpose == Purpose::Object;
    let lease = match SizeClass::of(size, layout.align()) {
        Some(class) => match LaneGuard::to_allocate(heap, request.access) {
            Some(guard) => return serve_in_lane(guard, class, layout, is_object),
            None => search::lease(heap, class, 0)?,
        },
        None => open::large(heap, size, layout.align())?,
    };
    let taken = lease.take_one();
    heap.live.add(1, taken.size as isize);
    if is_object {
        heap.live.objects.fetch_add(1, Relaxed);
    }
    // SAFETY: the block is ours, and `size` left the room.
    let served = unsafe { prepare(heap, taken, layout) };
    lease.give_up();
    Ok(served)
}

#[inline]
fn serve_in_lane(
    guard: LaneGuard,
    class: SizeClass,
    layout: Layout,
    is_object: bool,
) -> Result<Served, AllocError> {
    let (lane, heap) = (guard.lane, guard.lane.heap());
    // SAFETY: we hold the lane.
    let outcome = unsafe { leases::take(lane, class) }.map(|(taken, lease)| {
        if is_object {
            lane.count_new_object();
        }
        // SAFETY: the block is ours, and its class leaves the room.
        let served = unsafe { prepare(heap, taken, layout) };
        if let Some(lease) = lease {
            lease.give_up();
        }
        served
    });
    let is_starved = lane.denials.get() >= MOST_DENIALS;
    if is_starved {
        lane.denials.set(0);
    }
    drop(guard);
    if is_starved && Scope::current().is_normal() {
        relief::within(allowance::tightest(heap).0);
    }
    // The last lane may have been taken from this thread to tell it that it has left the heap.
    stack::review();
    outcome
}

/// Writes what the heap keeps in a block beside its user's bytes.
///
/// # Safety
///
/// The block is the caller's, and has room for that.
#[inline]
unsafe fn prepare(heap: &'static HeapCore, taken: Taken, layout: Layout) -> Served {
    let (config, align) = (heap.config(), layout.align());
    let (block, room) = (taken.block, taken.size - config.tail_bytes());
    let mut served = Served {
        start: block.start(),
        usable: room,
        is_zero: taken.history == History::Zero && !checker::is_running(),
    };
    // SAFETY: the caller vouches for the room.
    unsafe {
        if config.reclaim == Reclaim::Epoch {
            retired::clear_link(block.start().add(room));
        }
        if config.checks == Checks::Full {
            if taken.history == History::Listed {
                Guarded::check_free(block, room)
                    .unwrap_or_else(|(fault, address)| fault.abort(Some(heap), address));
            }
            served.start = Guarded::dress(block, room, layout.size(), align).hand_out();
            served.usable = layout.size();
        }
    }
    served
}

#[inline]
fn hand_over(
    heap: &'static HeapCore,
    served: Served,
    layout: Layout,
    request: Request,
) -> NonNull<u8> {
    let zeroed = match (heap.config().is_zeroed, request.is_zeroed) {
        (true, _) => served.usable,
        (false, true) => layout.size(),
        (false, false) => 0,
    };
    if zeroed > 0 && !served.is_zero {
        // SAFETY: the block is ours, and is at least this big.
        unsafe { served.start.write_bytes(0, zeroed) };
    }
    watch::allocated(
        heap,
        served.start,
        served.usable,
        request.purpose == Purpose::Object,
    );
    served.start
}
