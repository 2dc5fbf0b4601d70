//! Allocation: the inlined fast path, and the general path behind it.

use core::alloc::Layout;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;

use super::bump::Cursors;
use super::class::SizeClass;
use super::config::{Checks, Growth, Reclaim};
use super::error::{AllocCause, AllocError};
use super::guard::{self, Guarded};
use super::hold::{Access, Hold};
use super::record::{HeapCore, bar};
use super::stock::History;
use super::thread::Thread;
use super::{retired, standard, watch};
use crate::os::checker;
use crate::os::thread::ThreadId;
use crate::space::MAX_BYTES;

/// Who a block is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Plain,
    /// A heap object, which `destroy` must not pull away.
    Object,
    /// `Tenure`, whose users do not know which heap they are in.
    Global,
}

/// A request, beside its layout.
#[derive(Clone, Copy)]
pub(super) struct Order {
    pub(super) purpose: Purpose,
    pub(super) is_zeroed: bool,
    pub(super) access: Access,
}

impl Order {
    #[inline(always)]
    pub(super) const fn new(purpose: Purpose) -> Self {
        Self {
            purpose,
            is_zeroed: false,
            access: Access::Handle,
        }
    }

    #[inline(always)]
    pub(super) const fn zeroed(self) -> Self {
        Self {
            is_zeroed: true,
            ..self
        }
    }
}

/// A block, as its user sees it.
struct Served {
    start: NonNull<u8>,
    usable: usize,
    is_zero: bool,
}

impl HeapCore {
    /// # Safety
    ///
    /// The heap has a handle throughout the call.
    #[inline(always)]
    pub(crate) unsafe fn alloc(&'static self, layout: Layout) -> Result<NonNull<u8>, AllocError> {
        // SAFETY: the caller's condition is the same.
        unsafe { self.fill(layout, Order::new(Purpose::Plain)) }
    }

    /// Allocates a block that [`free_object`](super::free_object) will free.
    ///
    /// # Safety
    ///
    /// The heap has a handle throughout the call.
    #[inline(always)]
    pub(crate) unsafe fn alloc_object(
        &'static self,
        layout: Layout,
    ) -> Result<NonNull<u8>, AllocError> {
        // SAFETY: the caller's condition is the same.
        unsafe { self.fill(layout, Order::new(Purpose::Object)) }
    }

    /// # Safety
    ///
    /// The caller has the access that the order names, throughout the call.
    #[inline(always)]
    pub(super) unsafe fn fill(
        &'static self,
        layout: Layout,
        order: Order,
    ) -> Result<NonNull<u8>, AllocError> {
        match self.try_fill(layout, order) {
            Some(start) => Ok(start),
            None => self.fill_after_miss(layout, order),
        }
    }

    /// Like [`Self::fill`], with null for any failure.
    ///
    /// # Safety
    ///
    /// As for [`Self::fill`].
    #[inline(always)]
    pub(super) unsafe fn fill_or_null(&'static self, layout: Layout, order: Order) -> *mut u8 {
        #[cold]
        #[inline(never)]
        fn after_miss(layout: Layout, order: Order, heap: &'static HeapCore) -> *mut u8 {
            heap.route(layout, order)
                .map_or(ptr::null_mut(), NonNull::as_ptr)
        }

        match self.try_fill(layout, order) {
            Some(start) => start.as_ptr(),
            None => after_miss(layout, order, self),
        }
    }

    #[inline(always)]
    fn try_fill(&self, layout: Layout, order: Order) -> Option<NonNull<u8>> {
        self.pop_cached(
            SizeClass::tabled(layout.size(), layout.align())?,
            layout.size(),
            order,
        )
    }

    /// The fast path: a block from the bin of the thread's own lane.
    #[inline(always)]
    fn pop_cached(&self, class: SizeClass, size: usize, order: Order) -> Option<NonNull<u8>> {
        let gate = match order.purpose {
            Purpose::Global => self.gate.load(Relaxed),
            _ => self.gate.load(Relaxed) & !bar::NEW_TO_GLOBAL,
        };
        let thread = Thread::current();
        let lane = thread.lane_in(gate as u8);
        // A lane with this heap's id stays the heap's, whoever holds it by now.
        if lane.id.get() != gate || thread.is_busy() {
            return None;
        }
        // SAFETY: the lane is ours until we leave.
        let Some(block) = thread
            .enter(lane)
            .then(|| unsafe { lane.pop(lane.bin(class)) })
            .flatten()
        else {
            thread.leave();
            return None;
        };
        if order.purpose == Purpose::Object {
            lane.objects.add(1);
        }
        match order.access {
            Access::Handle => thread.leave(),
            Access::Block => thread.leave_and_yield(lane),
        }
        if order.is_zeroed {
            // SAFETY: the block is ours, and is at least this big.
            unsafe { block.start().write_bytes(0, size) };
        }
        Some(block.start())
    }

    #[cold]
    #[inline(never)]
    fn fill_after_miss(
        &'static self,
        layout: Layout,
        order: Order,
    ) -> Result<NonNull<u8>, AllocError> {
        self.route(layout, order)
    }

    #[inline(always)]
    fn route(&'static self, layout: Layout, order: Order) -> Result<NonNull<u8>, AllocError> {
        if self.is_arena() {
            // SAFETY: an arena's heap is only ever asked as the calling thread's default.
            return unsafe { Cursors::of(self) }.fill(layout, order);
        }
        self.fill_from_lanes(layout, order)
    }

    #[inline(never)]
    fn fill_from_lanes(
        &'static self,
        layout: Layout,
        order: Order,
    ) -> Result<NonNull<u8>, AllocError> {
        let is_untried = SizeClass::tabled(layout.size(), layout.align()).is_none();
        let class = SizeClass::of(layout.size(), layout.align()).filter(|_| is_untried);
        match class.and_then(|class| self.pop_cached(class, layout.size(), order)) {
            Some(start) => Ok(start),
            None => self.fill_slowly(layout, order),
        }
    }

    #[inline(never)]
    fn fill_slowly(&'static self, layout: Layout, order: Order) -> Result<NonNull<u8>, AllocError> {
        let heap = standard::settle(self);
        let served = heap
            .admit(layout, order)
            .and_then(|()| heap.serve_anyhow(layout, order));
        let served = served.inspect_err(|_| {
            heap.failed_allocs.fetch_add(1, Relaxed);
        })?;
        let zeroed = match (heap.config().is_zeroed, order.is_zeroed) {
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
            order.purpose == Purpose::Object,
        );
        Ok(served.start)
    }

    /// Whether the calling thread may allocate here.
    #[inline]
    pub(super) fn admits_thread(&self) -> bool {
        let creator = self.creator.get();
        creator == 0 || creator == ThreadId::current().get()
    }

    #[inline]
    fn admit(&self, layout: Layout, order: Order) -> Result<(), AllocError> {
        if !self.admits_thread() {
            return Err(AllocCause::WrongThread.into());
        }
        if layout.size() > MAX_BYTES || layout.align() > MAX_BYTES {
            return Err(AllocCause::TooLarge.into());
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
        match Hold::any(self, order.access).and_then(|hold| self.serve(&hold, layout, order)) {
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
        let (block, room) = (taken.block, taken.size - config.tail_bytes());
        let mut served = Served {
            start: block.start(),
            usable: room,
            is_zero: taken.history == History::Zero && !checker::is_running(),
        };
        // SAFETY: the block is ours, and `size` left room for the link and the guards.
        unsafe {
            if config.reclaim == Reclaim::Epoch {
                retired::clear_link(block.start().add(room));
            }
            if is_guarded {
                if taken.history == History::Listed {
                    Guarded::check_free(block, room)
                        .unwrap_or_else(|(fault, address)| fault.abort(Some(self), address));
                }
                served.start = Guarded::dress(block, room, layout.size(), align).hand_out();
                served.usable = layout.size();
            }
        }
        Ok(served)
    }
}
