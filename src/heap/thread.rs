//! Binding lanes to threads, and taking them back.
//!
//! **The owner** publishes the lane that it is about to use in its `busy` word,
//! and only then checks that the lane's `owner` is still itself.
//!
//! **A handler** that finds `busy` set leaves the thread's lanes alone.
//!
//! **A taker** replaces `owner` with a request that bears a ticket of its own,
//! runs the heavy barrier, and reads `busy`. If that is not the lane, the owner
//! is outside it and will see the request before it next goes in.
//!
//! Whoever exchanges a request for null holds the lane: the taker, or the owner.
//!
//! # Invariants
//!
//! - Every lane that is bound to a thread is in its table. The table may also
//!   hold lanes that are no longer the thread's, and only the thread writes it.
//! - No two requests are equal, unless 2⁴⁰ lie between them, so an old barrier never vouches for a new binding.

use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::abandoned::is_sentinel;
use super::activity::EXITS;
use super::lane::{Lane, NO_LANE};
use super::record::HeapCore;
use super::standard::STANDARD;
use crate::os::arch::rarely;
use crate::os::barrier;
use crate::os::thread::{ExitStage, at_exit, has_exit_hook};
use crate::os::word::thread_word;
use crate::scope::Scope;
use crate::space::slab::{INDEX_BITS, Place, Record, Slab};
use crate::sync::heap::AtomicPtr;
use crate::sync::plain::AtomicUsize;
use crate::sync::relaxed::{Link, raw};

/// Heaps that share a slot take turns in it. In a model, every second one does.
pub(super) const SLOTS: usize = if cfg!(tenure_loom_heap) { 4 } else { 256 };

pub(super) static THREADS: Slab<Thread> = Slab::new();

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
    pub(super) mod default: *const HeapCore = &STANDARD;

    /// Not null while the heap stack must stay as it is. `stack` keeps this too.
    pub(super) mod frozen: *const ();
}

/// A thread's record. It lives in library memory, so a taker may outlast the thread.
#[repr(C, align(64))]
pub(super) struct Thread {
    busy: AtomicPtr<Lane>,
    place: Place,
    table: [Link<Lane>; SLOTS],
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
        }
    }

    /// The calling thread's record, or a stand-in.
    #[cfg_attr(tenure_optimized, inline(always))]
    pub(super) fn current() -> &'static Self {
        // SAFETY: the word always points at one or the other.
        unsafe { &*current::get() }
    }

    /// Whether this, the calling thread, has no record or is in the middle of a call.
    #[cfg_attr(tenure_optimized, inline(always))]
    pub(super) fn is_busy(&self) -> bool {
        #[cfg(tenure_loom_heap)]
        let busy = self.busy.load(Relaxed);
        #[cfg(not(tenure_loom_heap))]
        // SAFETY: no other thread writes the word, and a handler restores it.
        let busy = unsafe { self.busy.as_ptr().read() };
        !busy.is_null()
    }

    /// The calling thread's record, unless it [is busy](Self::is_busy).
    #[cfg_attr(tenure_optimized, inline(always))]
    pub(super) fn at_rest() -> Option<&'static Self> {
        Some(Self::current()).filter(|thread| !thread.is_busy())
    }

    /// Gives the calling thread a record, if it has never had one and can have an exit hook.
    #[cold]
    pub(super) fn register() -> Option<&'static Self> {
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
            thread.busy.store(ptr::null_mut(), Relaxed);
        }
        current::set(thread.unwrap_or(&UNREGISTERED));
        thread
    }

    /// Gives up the calling thread's lanes and its record, for good.
    pub(super) fn exit() {
        let thread = Self::at_rest();
        current::set(&UNAVAILABLE);
        let Some(thread) = thread else { return };
        let lanes = thread.table.iter().filter_map(Link::get);
        let lanes = lanes.filter(|lane| !lane.try_abandon(|word| thread.names(word)));
        EXITS.during(|| {
            for lane in lanes.filter(|lane| thread.unbind(lane)) {
                // SAFETY: unbinding left us holding the lane.
                unsafe {
                    lane.tidy();
                    lane.release();
                }
            }
        });
        THREADS.give_back(thread);
    }

    /// The lane that was last bound in a slot.
    #[cfg_attr(tenure_optimized, inline(always))]
    pub(super) fn lane_in(&self, slot: u8) -> &'static Lane {
        // SAFETY: a stand-in's table is full, and `register` fills a record's.
        unsafe { self.table[usize::from(slot)].get_unchecked() }
    }

    /// Any lane, but probably the calling thread's lane of its default heap.
    #[cfg_attr(tenure_optimized, inline(always))]
    pub(super) fn likely_lane() -> &'static Lane {
        // SAFETY: the word always points at a lane, and lanes are never unmapped.
        unsafe { &*likely::get() }
    }

    #[cfg_attr(tenure_optimized, inline(always))]
    pub(super) fn expect_lane(lane: &'static Lane) {
        likely::set(lane);
    }

    /// Marks the thread, which is at rest, as busy. Returns whether it may use the lane until [`Self::leave`].
    #[cfg_attr(tenure_optimized, inline(always))]
    #[must_use]
    pub(super) fn enter(&self, lane: &Lane) -> bool {
        // ORDERING: Release as in `leave`, for a taker may read this store in place of that one.
        self.busy.store(raw(Some(lane)), Release);
        barrier::light();
        self.owns(lane)
    }

    /// Enters a lane, unless the thread is busy or the lane is not its own.
    #[cfg_attr(tenure_optimized, inline(always))]
    #[must_use]
    pub(super) fn try_enter(&self, lane: &Lane) -> bool {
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
    pub(super) fn leave(&self) {
        // ORDERING: Release pairs with the Acquire in `Ticket::redeem`, which then sees the stock.
        self.busy.store(ptr::null_mut(), Release);
    }

    /// Leaves, and hands the lane over if a taker came while we were in it.
    ///
    /// A free must do this: it may be the last call that ever reaches the heap.
    #[cfg_attr(tenure_optimized, inline(always))]
    pub(super) fn leave_and_yield(&self, lane: &'static Lane) {
        self.leave();
        barrier::light();
        if !self.owns(lane) {
            self.yield_if_asked(lane);
        }
    }

    /// Releases the lane if it is bound to this thread, which is at rest, and a taker wants it.
    #[cold]
    #[inline(never)]
    fn yield_if_asked(&self, lane: &'static Lane) {
        let word = lane.owner.load(Relaxed);
        if self.is_asked_by(word)
            && lane
                .owner
                .compare_exchange(word, ptr::null_mut(), Relaxed, Relaxed)
                .is_ok()
        {
            // SAFETY: the exchange left us holding the lane.
            unsafe { lane.release() };
        }
    }

    /// Empties a slot. The thread has entered the lane that is in it.
    pub(super) fn evict(&self, slot: u8) {
        let lane = self.lane_in(slot);
        if self.unbind(lane) {
            // SAFETY: unbinding left us holding the lane.
            unsafe { lane.release() };
        }
    }

    /// Binds a lane that the caller holds into an emptied slot, and moves `busy` to it.
    pub(super) fn bind(&self, slot: u8, lane: &'static Lane) {
        self.table[usize::from(slot)].set(Some(lane));
        lane.may_have_cached.set(true);
        // ORDERING: Release as in `leave`.
        self.busy.store(raw(Some(lane)), Release);
        // ORDERING: Release pairs with the Acquire in `Ticket::request`, which then sees `busy`.
        lane.owner.store(self.as_owner(), Release);
    }

    #[cfg_attr(tenure_optimized, inline(always))]
    fn owns(&self, lane: &Lane) -> bool {
        lane.owner.load(Relaxed) == self.as_owner()
    }

    #[cfg_attr(tenure_optimized, inline(always))]
    fn as_owner(&self) -> *mut () {
        raw(Some(self)).cast()
    }

    /// Whether the lane is bound to this thread, even if a taker wants it.
    #[inline]
    pub(super) fn is_named_by(&self, lane: &Lane) -> bool {
        self.names(lane.owner.load(Relaxed))
    }

    #[inline]
    fn names(&self, word: *mut ()) -> bool {
        word == self.as_owner() || self.is_asked_by(word)
    }

    #[inline]
    fn is_asked_by(&self, word: *mut ()) -> bool {
        asked_index(word) == Some(self.place.index())
    }

    /// Returns whether the lane was this thread's, in which case the caller now holds it.
    fn unbind(&self, lane: &Lane) -> bool {
        let clear = |word| self.names(word).then_some(ptr::null_mut());
        lane.owner.fetch_update(Relaxed, Relaxed, clear).is_ok()
    }
}

/// The index of the thread that a request is addressed to.
#[inline]
fn asked_index(word: *mut ()) -> Option<u32> {
    (word.addr() & 1 == 1).then_some((word.addr() >> 1) as u32 % (1 << INDEX_BITS))
}

/// Whether a lane can be taken from a thread that does not help.
pub(super) fn can_take_lanes() -> bool {
    barrier::is_available() && !matches!(Scope::current(), Scope::Realtime(_))
}

/// The greatest number that fits in a request, beside the thread's index and the tag.
const LAST_TICKET: usize = usize::MAX >> (INDEX_BITS + 1);

/// One attempt to take lanes from their threads: [`Self::request`] each, then
/// [`Self::fence`], then [`Self::redeem`] each.
pub(super) struct Ticket {
    number: usize,
    needs_fence: bool,
    is_fenced: bool,
}

impl Ticket {
    pub(super) fn new() -> Self {
        Self {
            number: 0,
            needs_fence: false,
            is_fenced: false,
        }
    }

    /// Asks for the lane, if it is bound. This is safe on any record, whatever heap has it by now.
    pub(super) fn request(&mut self, lane: &Lane) {
        // Numbers start again almost at once, so that every test sees them do so.
        static ISSUED: AtomicUsize = AtomicUsize::new(LAST_TICKET - 1);
        let mut asked = None;
        // ORDERING: Acquire pairs with the Release in `bind`. Release pairs with the Acquire in
        // `try_abandon`, which then sees the heap's stage. No model can fail without the Release,
        // for it matters only where there is no barrier.
        let _ = lane.owner.fetch_update(AcqRel, Acquire, |word| {
            asked = addressee(word);
            let index = asked?.place.index() as usize;
            if self.number == 0 {
                self.number = ISSUED.fetch_add(1, Relaxed) % LAST_TICKET + 1;
            }
            Some(ptr::without_provenance_mut(
                (self.number << INDEX_BITS | index) << 1 | 1,
            ))
        });
        self.needs_fence |= asked.is_some_and(|thread| !ptr::eq(thread, current::get()));
    }

    /// Returns whether every request can be redeemed. If not, the owners will find them.
    pub(super) fn fence(&mut self) -> bool {
        // ORDERING: this stands in for the heavy half when the lane is the caller's own. No model
        // can tell, for it orders a thread only against its handlers.
        barrier::light();
        self.is_fenced = self.needs_fence && can_take_lanes() && barrier::heavy();
        self.is_fenced || !self.needs_fence
    }

    /// Returns whether the caller now holds the lane. Its thread may have exited meanwhile.
    pub(super) fn redeem(&self, lane: &Lane) -> bool {
        self.take_from_thread(lane) || lane.try_adopt()
    }

    fn take_from_thread(&self, lane: &Lane) -> bool {
        let word = lane.owner.load(Relaxed);
        let is_ours = word.addr() & 1 == 1 && word.addr() >> (INDEX_BITS + 1) == self.number;
        is_ours
            && addressee(word).is_some_and(|thread| {
                // ORDERING: Acquire pairs with the Release in `leave`.
                (self.is_fenced || ptr::eq(thread, current::get()))
                    && thread.busy.load(Acquire) != raw(Some(lane))
            })
            && lane
                .owner
                .compare_exchange(word, ptr::null_mut(), Relaxed, Relaxed)
                .is_ok()
    }
}

/// The thread that an `owner` word names.
fn addressee(word: *mut ()) -> Option<&'static Thread> {
    match asked_index(word) {
        Some(index) => THREADS.get(index),
        None if is_sentinel(word) => None,
        // SAFETY: any other word is null or a record, which is never unmapped.
        None => unsafe { word.cast::<Thread>().as_ref() },
    }
}
