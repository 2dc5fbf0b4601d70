//! How a thread shows that it is pinned: in a record of its own, or else on shared counters.
//!
//! A thread takes a record at its first pin, and gives it back as it exits. It uses the counters
//! while it cannot have one: after its exit hook, without a hook, or without the memory.
//!
//! # Invariants
//!
//! - A thread is pinned from its first section until it has none, in whatever order they end.
//! - A section is counted in `depth` before it is published. So a handler that interrupts a pin
//!   is never the first or the last, and neither takes a record nor clears one.
//! - A thread's overlapping sections all use its record, or all use the same counter.

use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::PERIOD;
use super::counters::{Counters, Phase};
use crate::os::abort_with;
use crate::os::thread::ThreadId;
use crate::os::word::thread_word;
use crate::scope::Scope;
use crate::sync::{AtomicU64, fence, global};

thread_word! {
    /// [`SECTION`] for each of the thread's sections, plus flags. A handler ends the sections
    /// that it begins, so it leaves the count as it found it.
    mod depth: *const ();
    /// The thread's record, if it has one.
    mod own: *const Reader;
}

/// The end of the last section is to be reported.
const FLAGGED: usize = 1;
/// The exit hook has run, so the thread keeps no record past its last section.
const EXITED: usize = 2;
/// While the thread is pinned without a record: it is on the second counter.
const SECOND_PHASE: usize = 4;
const SECTION: usize = 8;

/// Returns the word as it was.
#[inline(always)]
fn change_depth(change: impl FnOnce(usize) -> usize) -> usize {
    let before = depth::get().addr();
    depth::set(ptr::without_provenance(change(before)));
    before
}

/// A thread's record. Only that thread writes it.
#[repr(align(128))]
struct Reader {
    /// The period at which the thread pinned, or zero.
    period: AtomicU64,
    #[cfg(not(tenure_model))]
    place: crate::space::slab::Place,
}

impl Reader {
    #[inline(always)]
    fn publish(&self) {
        let period = PERIOD.now.load(Relaxed);
        if cfg!(all(target_arch = "x86_64", not(tenure_model))) {
            // ORDERING: as below. A locked exchange is a full fence here, and a cheaper one than
            // `mfence`. No model runs this branch.
            self.period.swap(period, SeqCst);
            crate::sync::plain::compiler_fence(SeqCst);
        } else {
            // ORDERING: Release as in `withdraw`, for a scan may read this store in place of that one.
            self.period.store(period, Release);
            // ORDERING: SeqCst pairs with the fence in `fence_before_scan`.
            fence(SeqCst);
        }
    }

    #[inline(always)]
    fn withdraw(&self) {
        // ORDERING: Release pairs with the Acquire in `periods`, so that the thread's reads
        // precede the reclamation.
        self.period.store(0, Release);
    }
}

/// The readers that have no record.
struct Crowd {
    counters: Counters,
    /// For each counter, a period that had begun before it was seen at zero.
    empty_at: [AtomicU64; 2],
}

global! {
    static CROWD: Crowd = Crowd {
        counters: Counters::new(),
        empty_at: [AtomicU64::new(0), AtomicU64::new(0)],
    };
}

impl Crowd {
    /// A period no later than the oldest at which any of them pinned.
    fn oldest(&self, now: u64) -> Option<u64> {
        let is_empty = self.counters.poll();
        if is_empty == [true; 2] {
            return None;
        }
        let since = |(empty_at, is_empty): (&AtomicU64, bool)| {
            if is_empty {
                // ORDERING: Release pairs with the Acquire below, and passes on what `poll` saw.
                // No model can fail without it, because none has two readers and two scanners.
                empty_at.store(now, Release);
                return now;
            }
            // ORDERING: Acquire pairs with the Release above. No model can fail without it, as there.
            empty_at.load(Acquire)
        };
        self.empty_at.iter().zip(is_empty).map(since).min()
    }
}

/// The periods at which readers with records are pinned.
fn periods() -> impl Iterator<Item = u64> {
    // ORDERING: Acquire pairs with the Release in `Reader::withdraw`.
    let periods = records::all().map(|reader| reader.period.load(Acquire));
    periods.filter(|&period| period != 0)
}

/// The oldest period at which a reader is pinned, or `now`, which the caller read before its fence.
pub(super) fn oldest(now: u64) -> u64 {
    periods().chain(CROWD.oldest(now)).fold(now, u64::min)
}

/// Whether any reader is pinned. The caller has fenced.
pub(super) fn any() -> bool {
    periods().next().is_some() || !CROWD.counters.are_zero()
}

/// Keeps its thread pinned until [`Self::end`].
pub(crate) struct Section {
    /// The thread's record, or its [`stand_in`] on the counters, where `depth` has the phase.
    /// Either tells the thread from all others.
    owner: *const Reader,
    /// Only a model needs this, because loom may destroy `depth` before a guard.
    #[cfg(tenure_model)]
    phase: Phase,
}

impl Section {
    #[inline(always)]
    pub(crate) fn begin() -> Self {
        let is_first = change_depth(|depth| depth.wrapping_add(SECTION)) < SECTION;
        let owner = match own_record() {
            Some(reader) if is_first => {
                reader.publish();
                ptr::from_ref(reader)
            }
            Some(reader) => ptr::from_ref(begin_nested(reader)),
            None => begin_without_record(is_first),
        };
        Self {
            owner,
            #[cfg(tenure_model)]
            phase: own_phase(),
        }
    }

    /// Returns whether this was the thread's last section, and [`flag_last_unpin`] was called.
    ///
    /// # Safety
    ///
    /// This is the section's only end.
    #[inline(always)]
    pub(crate) unsafe fn end(&self) -> bool {
        if self.owner == own::get() && depth::get().addr() == SECTION {
            // In this order, a handler in between finds the thread unpinned, and pins anew.
            depth::set(ptr::null());
            // SAFETY: `owner` is never null, so it is the record, and records outlive every thread.
            unsafe { &*self.owner }.withdraw();
            return false;
        }
        #[cfg(not(tenure_model))]
        let phase = own_phase();
        #[cfg(tenure_model)]
        let phase = self.phase;
        end_slowly(self.owner, phase)
    }
}

/// Names a thread that has no record. It is odd, and so no record's address.
fn stand_in() -> *const Reader {
    ptr::without_provenance(ThreadId::current().get() << 1 | 1)
}

#[inline(always)]
fn own_record() -> Option<&'static Reader> {
    // SAFETY: the word is null or a record, and records outlive every thread.
    unsafe { own::get().as_ref() }
}

#[inline]
fn own_phase() -> Phase {
    Phase(depth::get().addr() & SECOND_PHASE != 0)
}

/// A handler may have interrupted the first pin before its store, or before its fence.
#[inline]
fn begin_nested(reader: &'static Reader) -> &'static Reader {
    if reader.period.load(Relaxed) == 0 {
        reader.publish();
    } else if !Scope::current().is_normal() {
        // ORDERING: SeqCst pairs with the fence in `fence_before_scan`. No model has handlers that interrupt.
        fence(SeqCst);
    }
    reader
}

#[cold]
#[inline(never)]
fn begin_without_record(is_first: bool) -> *const Reader {
    if is_first {
        let has_exited = depth::get().addr() & EXITED != 0;
        if let Some(reader) = (!has_exited).then(records::take).flatten() {
            own::set(reader);
            reader.publish();
            return reader;
        }
        let phase = SECOND_PHASE * usize::from(CROWD.counters.current().0);
        change_depth(|depth| depth & !SECOND_PHASE | phase);
    }
    CROWD.counters.raise(own_phase());
    // ORDERING: SeqCst pairs with the fence in `fence_before_scan`.
    fence(SeqCst);
    stand_in()
}

#[cold]
#[inline(never)]
fn end_slowly(owner: *const Reader, phase: Phase) -> bool {
    // loom may have destroyed the words that this compares with.
    if !cfg!(tenure_model) && owner != own::get() && owner != stand_in() {
        abort_with(&[b"an epoch `Guard` or `Loaded` was dropped on another thread than its own"]);
    }
    // SAFETY: an even `owner` is a record, and records outlive every thread.
    let reader: Option<&'static Reader> = (owner.addr() & 1 == 0).then(|| unsafe { &*owner });
    // A depth of zero counts as one, because loom destroys the word along with locals that may
    // hold a guard.
    let before = depth::get().addr();
    let is_last = before < 2 * SECTION;
    let leaves_record = is_last && before & EXITED != 0;
    if leaves_record {
        own::set(ptr::null());
    }
    change_depth(|depth| match is_last {
        true => depth & EXITED,
        false => depth - SECTION,
    });
    match reader {
        Some(reader) if is_last => {
            reader.withdraw();
            if leaves_record {
                records::give_back(reader);
            }
        }
        Some(_) => {}
        None => CROWD.counters.lower(phase),
    }
    is_last && before & FLAGGED != 0
}

pub(crate) fn is_pinned() -> bool {
    depth::get().addr() >= SECTION
}

/// Makes the end of the pinned caller's last section return true.
pub(crate) fn flag_last_unpin() {
    change_depth(|depth| depth | FLAGGED);
}

#[cfg(not(tenure_model))]
mod records {
    use super::{EXITED, Reader, Scope, Section, change_depth, own_record};
    use crate::os::thread::{ExitStage, at_exit};
    use crate::space::slab::{Place, Record, Slab};

    static READERS: Slab<Reader> = Slab::new();

    // SAFETY: every field is an atomic for which zero is valid.
    unsafe impl Record for Reader {
        fn place(&self) -> &Place {
            &self.place
        }
    }

    pub(super) fn all() -> impl Iterator<Item = &'static Reader> {
        READERS.iter()
    }

    /// A record that is not pinned, and that the thread will give back. A scope makes no
    /// system call for one.
    pub(super) fn take() -> Option<&'static Reader> {
        at_exit(ExitStage::Readers, exit).then_some(())?;
        match Scope::current().is_normal() {
            true => READERS.take(),
            false => READERS.take_mapped(),
        }
    }

    pub(super) fn give_back(reader: &'static Reader) {
        READERS.give_back(reader);
    }

    /// The end of the last section gives the record back: this one's, or that of a guard which a
    /// later destructor drops.
    fn exit() {
        change_depth(|depth| depth | EXITED);
        if own_record().is_some() {
            // SAFETY: this is its only end.
            unsafe { Section::begin().end() };
        }
    }
}

/// A model's records are made for each execution, since loom's atomics cannot outlive one.
/// Its scopes get none, so that it covers the counters too.
#[cfg(tenure_model)]
mod records {
    use core::sync::atomic::Ordering::Relaxed;

    use super::{Reader, Scope};
    use crate::sync::{AtomicU64, AtomicUsize, global};

    pub(super) struct Readers {
        records: [Reader; loom::MAX_THREADS],
        taken: AtomicUsize,
    }

    global! {
        pub(super) static READERS: Readers = Readers {
            records: core::array::from_fn(|_| Reader { period: AtomicU64::new(0) }),
            taken: AtomicUsize::new(0),
        };
    }

    pub(super) fn all() -> impl Iterator<Item = &'static Reader> {
        READERS.records.iter().take(READERS.taken.load(Relaxed))
    }

    pub(super) fn take() -> Option<&'static Reader> {
        Scope::current().is_normal().then_some(())?;
        READERS.records.get(READERS.taken.fetch_add(1, Relaxed))
    }

    pub(super) fn give_back(_: &'static Reader) {}
}

#[cfg(tenure_model)]
pub(super) fn prepare_model() {
    let _: (&Crowd, &records::Readers) = (&CROWD, &records::READERS);
}
