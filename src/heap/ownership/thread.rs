//! A thread's table of lanes, and how it marks the one that it is using.
//!
//! **The owner** publishes the lane that it is about to use in its `busy` word,
//! and only then checks that the lane's `owner` is still itself.
//!
//! **A handler** that finds `busy` set leaves the thread's lanes alone, and uses the shared pages.
//!
//! **A taker** has the other half of this protocol, in `ticket.rs`.
//!
//! Every lane that is bound to a thread is in its table. The table may also hold lanes that are
//! no longer the thread's, and only the thread writes it.

use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{binding, roster};
use crate::heap::meta::builtin::STANDARD;
use crate::heap::meta::heap::{HeapCore, SLOTS};
use crate::heap::meta::lane::{Lane, NO_LANE};
use crate::os::arch::rarely;
use crate::os::barrier;
use crate::os::thread::{ExitStage, at_exit, has_exit_hook};
use crate::os::word::thread_word;
use crate::space::slab::{Place, Record, Slab};
use crate::sync::heap::AtomicPtr;
use crate::sync::relaxed::{Link, Quarter, raw};

/// A thread gets a lane after this many calls without one, on the heaps of one slot.
const BIND_AFTER: u16 = if cfg!(tenure_loom_heap) { 2 } else { 2048 };
/// Until then it asks for a vacancy once in this many.
const ASK_EVERY: u16 = 32;

pub(crate) static THREADS: Slab<Thread> = Slab::new();

/// Stand-ins that always look busy: for a thread that has no record yet, and
/// for one that is getting its record or has given it up.
static UNREGISTERED: Thread = Thread::stand_in();
static UNAVAILABLE: Thread = Thread::stand_in();

thread_word! {
    mod current: *const Thread = &UNREGISTERED;

    /// The lane that the default heap probably has in the table. It is only a guess, which
    /// lets the processor start on a lane's bin while it still checks that the guess is right.
    mod likely: *const Lane = &NO_LANE;

    /// The default heap, which `stack` keeps. It lies here because an allocation reads all three.
    pub(crate) mod default: *const HeapCore = &STANDARD;

    /// Not null while the heap stack must stay as it is. `stack` keeps this too.
    pub(crate) mod frozen: *const ();

    /// How many blocks the thread has freed without a record.
    mod early_frees: *const ();
}

/// A thread's record. It lives in library memory, so a taker may outlast the thread.
#[repr(C, align(64))]
pub(crate) struct Thread {
    busy: AtomicPtr<Lane>,
    place: Place,
    table: [Link<Lane>; SLOTS],
    cold_calls: [Quarter; SLOTS],
}

// SAFETY: every field is an atomic for which zero is valid.
unsafe impl Record for Thread {
    fn place(&self) -> &Place {
        &self.place
    }
}

impl Thread {
    const fn stand_in() -> Self {
        Self {
            busy: AtomicPtr::new(ptr::dangling_mut()),
            place: Place::none(),
            table: [const { Link::to(&NO_LANE) }; SLOTS],
            cold_calls: [const { Quarter::zero() }; SLOTS],
        }
    }

    /// The calling thread's record, or a stand-in.
    #[cfg_attr(tenure_optimized, inline(always))]
    pub(crate) fn current() -> &'static Self {
        // SAFETY: the word always points at one or the other.
        unsafe { &*current::get() }
    }

    /// Whether this, the calling thread, has no record or is in the middle of a call.
    #[cfg_attr(tenure_optimized, inline(always))]
    pub(crate) fn is_busy(&self) -> bool {
        #[cfg(tenure_loom_heap)]
        let busy = self.busy.load(Relaxed);
        #[cfg(not(tenure_loom_heap))]
        // SAFETY: no other thread writes the word, and a handler restores it.
        let busy = unsafe { self.busy.as_ptr().read() };
        !busy.is_null()
    }

    /// The calling thread's record, unless it [is busy](Self::is_busy).
    #[cfg_attr(tenure_optimized, inline(always))]
    pub(crate) fn at_rest() -> Option<&'static Self> {
        Some(Self::current()).filter(|thread| !thread.is_busy())
    }

    /// Gives the calling thread a record, if it has never had one and can have an exit hook.
    #[cold]
    pub(crate) fn register() -> Option<&'static Self> {
        let is_new = ptr::eq(current::get(), &UNREGISTERED);
        if !is_new || !has_exit_hook() || !current::replace(&UNREGISTERED, &UNAVAILABLE) {
            return None;
        }
        let thread = at_exit(ExitStage::Lanes, Self::exit)
            .then(|| THREADS.take())
            .flatten();
        if let Some(thread) = thread {
            thread
                .table
                .iter()
                .for_each(|slot| slot.set(Some(&NO_LANE)));
            thread.cold_calls.iter().for_each(|calls| calls.set(0));
            thread.busy.store(ptr::null_mut(), Relaxed);
        }
        current::set(thread.unwrap_or(&UNREGISTERED));
        thread
    }

    /// Like [`Self::register`], once the thread has freed many blocks.
    ///
    /// A thread's first call may be a free that the C library makes after the last exit hook, and
    /// a record taken then would never come back. So the first free only sets the hook.
    #[cold]
    pub(super) fn register_to_free() -> Option<&'static Self> {
        let frees = early_frees::get().addr();
        if !ptr::eq(current::get(), &UNREGISTERED)
            || frees == 0 && !at_exit(ExitStage::Lanes, Self::exit)
        {
            return None;
        }
        early_frees::set(ptr::without_provenance(frees + 1));
        (frees >= usize::from(BIND_AFTER.min(ASK_EVERY)) * 4).then(Self::register)?
    }

    /// Gives up the calling thread's lanes and its record, for good.
    pub(crate) fn exit() {
        let thread = Self::at_rest();
        current::set(&UNAVAILABLE);
        let Some(thread) = thread else { return };
        for lane in thread.table.iter().filter_map(Link::get) {
            binding::leave_at_exit(thread, lane);
        }
        THREADS.give_back(thread);
    }

    /// Whether the calling thread is in a lane, in which case the caller is a handler.
    pub(super) fn is_in_lane() -> bool {
        let thread = Self::current();
        thread.is_busy() && !ptr::eq(thread, &UNREGISTERED) && !ptr::eq(thread, &UNAVAILABLE)
    }

    pub(super) fn index(&self) -> u32 {
        self.place.index()
    }

    /// Counts a call that had no lane. Returns whether the thread has now earned one of the heap.
    pub(super) fn count_cold_call(&self, heap: &HeapCore) -> bool {
        let calls = &self.cold_calls[usize::from(heap.slot())];
        calls.add(1);
        let is_earned =
            calls.get() >= BIND_AFTER || calls.get() % ASK_EVERY == 0 && roster::take_vacancy(heap);
        if is_earned {
            calls.set(0);
        }
        is_earned
    }

    /// The lane that was last bound in a slot.
    #[cfg_attr(tenure_optimized, inline(always))]
    pub(crate) fn lane_in(&self, slot: u8) -> &'static Lane {
        // SAFETY: a stand-in's table is full, and `register` fills a record's.
        unsafe { self.table[usize::from(slot)].get_unchecked() }
    }

    /// Any lane, but probably the calling thread's lane of its default heap.
    #[cfg_attr(tenure_optimized, inline(always))]
    pub(crate) fn likely_lane() -> &'static Lane {
        // SAFETY: the word always points at a lane, and lanes are never unmapped.
        unsafe { &*likely::get() }
    }

    #[cfg_attr(tenure_optimized, inline(always))]
    pub(crate) fn expect_lane(lane: &'static Lane) {
        likely::set(lane);
    }

    /// Marks the thread, which is in no other lane, as busy. Returns whether it may use the lane until [`Self::leave`].
    #[cfg_attr(tenure_optimized, inline(always))]
    #[must_use]
    pub(crate) fn enter(&self, lane: &Lane) -> bool {
        // ORDERING: Release as in `leave`, for a taker may read this store in place of that one.
        self.busy.store(raw(Some(lane)), Release);
        barrier::light();
        self.owns(lane)
    }

    /// Enters a lane, unless the thread is busy or the lane is not its own.
    #[cfg_attr(tenure_optimized, inline(always))]
    #[must_use]
    pub(crate) fn try_enter(&self, lane: &Lane) -> bool {
        if self.is_busy() {
            rarely();
            return false;
        }
        let is_ours = self.enter(lane);
        if !is_ours {
            rarely();
            self.leave();
        }
        is_ours
    }

    #[cfg_attr(tenure_optimized, inline(always))]
    pub(crate) fn leave(&self) {
        // ORDERING: Release pairs with the Acquire in `is_outside`, whose caller then sees the bins.
        self.busy.store(ptr::null_mut(), Release);
    }

    /// Leaves, and hands the lane over if a taker came while we were in it.
    ///
    /// A free must do this: it may be the last call that ever reaches the heap.
    #[cfg_attr(tenure_optimized, inline(always))]
    pub(crate) fn leave_and_yield(&self, lane: &'static Lane) {
        self.leave();
        barrier::light();
        if !self.owns(lane) {
            binding::yield_if_asked(self, lane);
        }
    }

    /// Binds a lane that the caller holds into an emptied slot, and moves `busy` to it.
    pub(super) fn bind(&self, slot: u8, lane: &'static Lane) {
        self.table[usize::from(slot)].set(Some(lane));
        // ORDERING: Release as in `leave`.
        self.busy.store(raw(Some(lane)), Release);
        // ORDERING: Release pairs with the Acquire in `Ticket::request`, which then sees `busy`.
        lane.owner.store(self.as_owner(), Release);
    }

    /// For a taker that has run its barrier.
    pub(super) fn is_outside(&self, lane: &Lane) -> bool {
        // ORDERING: Acquire pairs with the Release in `leave`.
        self.busy.load(Acquire) != raw(Some(lane))
    }

    #[cfg_attr(tenure_optimized, inline(always))]
    fn owns(&self, lane: &Lane) -> bool {
        lane.owner.load(Relaxed) == self.as_owner()
    }

    #[cfg_attr(tenure_optimized, inline(always))]
    pub(super) fn as_owner(&self) -> *mut () {
        raw(Some(self)).cast()
    }
}
