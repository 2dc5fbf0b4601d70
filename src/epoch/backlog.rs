//! What the cells have retired and no grace period has taken yet.
//!
//! # Invariants
//!
//! - Any thread or handler may push, and no push waits or allocates.
//! - No list belongs to a thread, so one that sleeps or exits strands nothing.
//! - An entry is counted from before it is pushed until after it is released.

#[cfg(not(tenure_model))]
use core::cell::Cell;
use core::cell::OnceCell;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

#[cfg(tenure_model)]
use loom::cell::Cell;

use crate::os::thread::ThreadId;
use crate::sync::{AtomicPtr, global, plain};

/// Threads spread over this many lists, so that writers to different cells seldom share a line.
const SHARDS: usize = if cfg!(tenure_model) { 1 } else { 16 };

/// The start of a retirement record.
pub(crate) struct Entry {
    /// Only whoever owns the entry uses this; readers of the record do not.
    next: Cell<*mut Entry>,
    bytes: usize,
    release: unsafe fn(NonNull<Entry>),
}

impl Entry {
    /// `release` is called once, after the grace period, and must not unwind.
    /// It gives back about `bytes` of memory.
    pub(crate) fn new(bytes: usize, release: unsafe fn(NonNull<Entry>)) -> Self {
        let next = Cell::new(ptr::null_mut());
        Self {
            next,
            bytes,
            release,
        }
    }
}

/// An entry that has been retired, and is counted as pending.
pub(super) struct Retiree(NonNull<Entry>);

impl Retiree {
    /// # Safety
    ///
    /// `entry` is live and is the caller's to give away. No reader that pins from now on can
    /// reach it, and any thread may release it.
    #[inline]
    pub(super) unsafe fn new(entry: NonNull<Entry>, seat: Seat) -> Self {
        let retiree = Self(entry);
        match seat.is_own {
            true => seat.shard.by_tenant.add_alone(1, retiree.bytes()),
            false => seat.shard.by_others.add(1, retiree.bytes()),
        }
        retiree
    }

    #[inline]
    fn entry(&self) -> &Entry {
        // SAFETY: an entry lives until `List::release` consumes its retiree.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.entry().bytes
    }
}

/// Retired entries with one owner.
pub(super) struct List(*mut Entry);

// SAFETY: any thread may release an entry, and a list owns its entries.
unsafe impl Send for List {}

impl List {
    pub(super) const fn new() -> Self {
        Self(ptr::null_mut())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_null()
    }

    pub(super) fn push(&mut self, retiree: Retiree) {
        retiree.entry().next.set(self.0);
        self.0 = retiree.0.as_ptr();
    }

    fn pop(&mut self) -> Option<Retiree> {
        let first = Retiree(NonNull::new(self.0)?);
        self.0 = first.entry().next.get();
        Some(first)
    }

    /// Moves all of `newest_first` to the front, so that its oldest entry leads.
    pub(super) fn push_reversed(&mut self, mut newest_first: Self) {
        while let Some(retiree) = newest_first.pop() {
            self.push(retiree);
        }
    }

    /// # Safety
    ///
    /// A grace period has passed since the last entry was retired.
    pub(super) unsafe fn release(mut self) {
        let (mut count, mut bytes) = (0, 0_usize);
        while let Some(retiree) = self.pop() {
            count += 1;
            bytes = bytes.wrapping_add(retiree.bytes());
            let release = retiree.entry().release;
            // SAFETY: no reader is left, and the entry is off the list.
            unsafe { release(retiree.0) };
        }
        BACKLOG.released.add(count, bytes);
    }
}

/// Running totals, which wrap. A model does not see them: they decide no access.
struct Tally {
    count: plain::AtomicUsize,
    bytes: plain::AtomicUsize,
}

impl Tally {
    const fn new() -> Self {
        Self {
            count: plain::AtomicUsize::new(0),
            bytes: plain::AtomicUsize::new(0),
        }
    }

    #[inline]
    fn add(&self, count: usize, bytes: usize) {
        // ORDERING: Release pairs with the Acquire in `read`. Whoever sees a release
        // counted also sees its retirement counted, so the difference is never negative.
        // No model can fail without them, since the tallies are real atomics there.
        self.count.fetch_add(count, Release);
        self.bytes.fetch_add(bytes, Release);
    }

    /// As `add`, for a tally that only the caller writes.
    #[inline]
    fn add_alone(&self, count: usize, bytes: usize) {
        for (total, more) in [(&self.count, count), (&self.bytes, bytes)] {
            total.store(total.load(Relaxed).wrapping_add(more), Relaxed);
        }
    }

    fn read(&self) -> (usize, usize) {
        // ORDERING: Acquire pairs with the Release in `add`. No model can fail without it,
        // since the tallies are real atomics there.
        (self.count.load(Acquire), self.bytes.load(Acquire))
    }
}

#[repr(align(128))]
struct Shard {
    newest: AtomicPtr<Entry>,
    /// Whether a thread has `by_tenant` to itself, and so counts without a locked instruction.
    is_let: plain::AtomicBool,
    by_tenant: Tally,
    by_others: Tally,
}

/// A thread's claim on a shard, from its first write until it exits.
struct Tenancy(OnceCell<Seat>);

impl Drop for Tenancy {
    fn drop(&mut self) {
        if let Some(seat) = self.0.get().filter(|seat| seat.is_own) {
            // ORDERING: Release pairs with the Acquire in `Seat::claim`, and passes the tally on.
            // No model can fail without it, because a model has one shard and never claims it.
            seat.shard.is_let.store(false, Release);
        }
    }
}

std::thread_local! {
    static TENANCY: Tenancy = const { Tenancy(OnceCell::new()) };
}

/// Where a writer counts and pushes.
#[derive(Clone, Copy)]
pub(super) struct Seat {
    shard: &'static Shard,
    is_own: bool,
}

impl Seat {
    /// For any code, handlers included.
    #[inline]
    #[allow(clippy::modulo_one, reason = "a model has one shard")]
    pub(super) fn shared() -> Self {
        Self {
            shard: &BACKLOG.shards[ThreadId::current().get() % SHARDS],
            is_own: false,
        }
    }

    /// For normal code: a shard of the thread's own, if one was free.
    #[inline]
    pub(super) fn own() -> Self {
        if cfg!(tenure_model) {
            return Self::shared();
        }
        (TENANCY.try_with(|tenancy| *tenancy.0.get_or_init(Self::claim)))
            .unwrap_or_else(|_| Self::shared())
    }

    #[cold]
    fn claim() -> Self {
        // ORDERING: Acquire pairs with the Release in `Tenancy::drop`. No model can fail without
        // it, because a model never claims a shard.
        let wins =
            |shard: &&Shard| !shard.is_let.load(Relaxed) && !shard.is_let.swap(true, Acquire);
        (BACKLOG.shards.iter().find(wins)).map_or_else(Self::shared, |shard| Self {
            shard,
            is_own: true,
        })
    }

    #[inline]
    pub(super) fn push(self, retiree: Retiree) {
        let list = &self.shard.newest;
        let mut newest = list.load(Relaxed);
        loop {
            retiree.entry().next.set(newest);
            let entry = retiree.0.as_ptr();
            // ORDERING: Release pairs with the Acquire in `take`, so that the link is seen,
            // and the entry's unlinking precedes the grace period.
            match list.compare_exchange_weak(newest, entry, Release, Relaxed) {
                Ok(_) => return,
                Err(newer) => newest = newer,
            }
        }
    }
}

struct Backlog {
    shards: [Shard; SHARDS],
    released: Tally,
}

macro_rules! empty_shard {
    () => {
        Shard {
            newest: AtomicPtr::new(ptr::null_mut()),
            is_let: plain::AtomicBool::new(false),
            by_tenant: Tally::new(),
            by_others: Tally::new(),
        }
    };
}

global! {
    static BACKLOG: Backlog = Backlog {
        #[cfg(not(tenure_model))]
        shards: [const { empty_shard!() }; SHARDS],
        #[cfg(tenure_model)]
        shards: [empty_shard!()],
        released: Tally::new(),
    };
}

/// Takes all that has been pushed, each thread's oldest first.
pub(super) fn take() -> List {
    let mut taken = List::new();
    for shard in &BACKLOG.shards {
        if !shard.newest.load(Relaxed).is_null() {
            // ORDERING: Acquire pairs with the Release in `Seat::push`.
            taken.push_reversed(List(shard.newest.swap(ptr::null_mut(), Acquire)));
        }
    }
    taken
}

/// How many entries have been retired and not released, and their bytes.
pub(super) fn pending() -> (usize, usize) {
    let (count, bytes) = BACKLOG.released.read();
    let retired =
        (BACKLOG.shards.iter()).flat_map(|shard| [shard.by_tenant.read(), shard.by_others.read()]);
    retired.fold((count.wrapping_neg(), bytes.wrapping_neg()), |sum, more| {
        (sum.0.wrapping_add(more.0), sum.1.wrapping_add(more.1))
    })
}

/// Makes this execution's lists, so that first use does not order a model's threads.
#[cfg(tenure_model)]
pub(super) fn prepare() {
    let _: &Backlog = &BACKLOG;
}
