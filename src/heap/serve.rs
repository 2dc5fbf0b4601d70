//! Allocation's general path, which serves every heap and every request.

use core::alloc::Layout;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

use super::bump::Cursors;
use super::class::SizeClass;
use super::config::{Checks, Growth, Reclaim};
use super::error::{AllocCause, AllocError};
use super::guard::{self, Guarded};
use super::hold::Hold;
use super::order::{Access, Order, Purpose};
use super::record::{HeapCore, bar};
use super::stock::{History, Taken};
use super::{retired, standard, watch};
use crate::os::checker;
use crate::os::thread::ThreadId;
use crate::space::MAX_BYTES;

/// A block, as its user sees it.
struct Served {
    start: NonNull<u8>,
    usable: usize,
    is_zero: bool,
}

impl HeapCore {
    /// # Safety
    ///
    /// The caller has the access that the order names, throughout the call.
    /// If the heap is an arena's, it is the calling thread's default.
    #[inline(never)]
    pub(super) unsafe fn fill_slowly(
        &'static self,
        layout: Layout,
        order: Order,
    ) -> Result<NonNull<u8>, AllocError> {
        if self.is_arena() {
            // SAFETY: an arena that is a thread's default is that thread's.
            return unsafe { Cursors::of(self) }.fill(layout, order);
        }
        let heap = standard::settle(self);
        if heap.config().reclaim == Reclaim::Epoch {
            retired::reclaim_if_due(heap);
        }
        match heap.serve_anyhow(layout, order) {
            Ok(served) => Ok(heap.hand_over(served, layout, order)),
            Err(error) => {
                heap.failed_allocs.fetch_add(1, Relaxed);
                Err(error)
            }
        }
    }

    #[inline]
    fn hand_over(&'static self, served: Served, layout: Layout, order: Order) -> NonNull<u8> {
        let zeroed = match (self.config().is_zeroed, order.is_zeroed) {
            (true, _) => served.usable,
            (false, true) => layout.size(),
            (false, false) => 0,
        };
        if zeroed > 0 && !served.is_zero {
            // SAFETY: the block is ours, and is at least this big.
            unsafe { served.start.write_bytes(0, zeroed) };
        }
        watch::allocated(
            self,
            served.start,
            served.usable,
            order.purpose == Purpose::Object,
        );
        served.start
    }

    /// Whether the calling thread may allocate here.
    #[inline]
    pub(super) fn admits_thread(&self) -> bool {
        let creator = self.creator.get();
        creator == 0 || creator == ThreadId::current().get()
    }

    #[inline]
    fn admit(&self, layout: Layout, order: Order) -> Result<(), AllocError> {
        // Whoever comes with a block has chosen the heap already.
        if !self.admits_thread() && order.access == Access::Handle {
            return Err(AllocCause::WrongThread.into());
        }
        if layout.size() > MAX_BYTES || layout.align() > MAX_BYTES {
            return Err(AllocCause::TooLarge.into());
        }
        let is_past = |limit| self.sum_of_lanes().live_bytes + layout.size() > limit;
        if self.config().live_limit.is_some_and(is_past) {
            return Err(AllocCause::Exhausted.into());
        }
        let gate = self.gate.load(Relaxed);
        let count_down = || {
            self.countdown
                .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1))
        };
        if gate & bar::COUNTDOWN != 0 && count_down().is_err() {
            return Err(AllocCause::Injected.into());
        }
        if gate & bar::NEW_TO_GLOBAL != 0 && order.purpose == Purpose::Global {
            self.gate.fetch_and(!bar::NEW_TO_GLOBAL, Relaxed);
        }
        Ok(())
    }

    #[inline]
    fn serve_anyhow(&'static self, layout: Layout, order: Order) -> Result<Served, AllocError> {
        self.admit(layout, order)?;
        let outcome = match Hold::any(self, order.access) {
            Ok(hold) => self.serve(&hold, layout, order),
            Err(error) => Err(error),
        };
        match outcome {
            Err(error) if error.cause().is_shortage() => {
                self.serve_from_any_lane(layout, order, error)
            }
            outcome => outcome,
        }
    }

    /// Before giving up, gets back what lanes have cached, and tries the pages of each.
    #[cold]
    #[inline(never)]
    fn serve_from_any_lane(
        &'static self,
        layout: Layout,
        order: Order,
        error: AllocError,
    ) -> Result<Served, AllocError> {
        self.relieve();
        let mut outcome = Err(error);
        self.sweep(|hold| {
            if outcome.is_err() {
                outcome = self.serve(hold, layout, order);
            }
        });
        outcome.map_err(|error| self.explain(error))
    }

    /// Frees up what this heap and those that it can grow from hold but do not need.
    pub(super) fn relieve(&'static self) {
        retired::reclaim_for(self);
        self.empty_abandoned_lanes();
        for heap in self.lineage() {
            heap.sweep(|_| {});
            heap.release_spare();
            if heap.config().growth == Growth::Fixed {
                break;
            }
        }
    }

    fn explain(&self, shortage: AllocError) -> AllocError {
        match self.has_retired() {
            true => AllocCause::PendingReclaim.into(),
            false => shortage,
        }
    }

    #[inline]
    fn serve(
        &'static self,
        hold: &Hold,
        layout: Layout,
        order: Order,
    ) -> Result<Served, AllocError> {
        let (lane, config, align) = (hold.lane, self.config(), layout.align());
        let is_guarded = config.checks == Checks::Full;
        let size = layout.size()
            + config.tail_bytes()
            + if is_guarded {
                guard::overhead(align)
            } else {
                0
            };
        // SAFETY: we hold the lane.
        let taken = unsafe {
            match SizeClass::of(size, align) {
                Some(class) => lane.take_small(class),
                None => lane.take_large(size, align),
            }
        }?;
        if order.purpose == Purpose::Object {
            lane.objects.add(1);
        }
        // SAFETY: the block is ours, and `size` left room for the link and the guards.
        Ok(unsafe { self.prepare(taken, layout) })
    }

    /// Writes what the heap keeps in a block beside its user's bytes.
    ///
    /// # Safety
    ///
    /// The block is the caller's, and has room for that.
    #[inline]
    unsafe fn prepare(&'static self, taken: Taken, layout: Layout) -> Served {
        let (config, align) = (self.config(), layout.align());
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
                        .unwrap_or_else(|(fault, address)| fault.abort(Some(self), address));
                }
                served.start = Guarded::dress(block, room, layout.size(), align).hand_out();
                served.usable = layout.size();
            }
        }
        served
    }
}
