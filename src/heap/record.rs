//! A heap's record: its identity, attributes and counts.
//!
//! # Invariants
//!
//! - The record is the heap's for as long as `pins` is above zero. All the
//!   handles together hold one pin, and so does each lane that is not dormant,
//!   each bump page, and the heap's retired blocks together.
//! - Records are never unmapped, so a stale reference may read any atomic field.
//!   `serial` tells whether it is still the same heap.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::panic::RefUnwindSafe;
use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::bump::Bump;
use super::config::{Checks, Config, Growth};
use super::lane::Lane;
use super::supply::Supply;
use super::thread::SLOTS;
use crate::os::checker;
use crate::space::slab::{Place, Record, Slab};
use crate::sync::heap::{AtomicPtr, AtomicU8, AtomicUsize, note_read, note_write};
use crate::sync::plain;
use crate::sync::relaxed::{Address, Flag, Link, Word};

pub(super) static HEAPS: Slab<HeapCore> = Slab::new();

/// The bits of a gate that keep allocations off the fast path.
///
/// A gate is a heap's serial, these bits, and its slot in each thread's table.
/// The fast path compares it with a lane's `id`, which has none of the bits.
pub(super) mod bar {
    /// The heap's attributes need the general path.
    pub(crate) const ATTRIBUTES: usize = 1 << 8;
    /// `fail_after` is counting.
    pub(crate) const COUNTDOWN: usize = 1 << 9;
    /// The heap has not yet served `Tenure`. This bars only that allocator.
    pub(crate) const NEW_TO_GLOBAL: usize = 1 << 10;
    /// The heap can run out, so `Tenure` must first see whether a panic is asking. It bars no other.
    pub(crate) const BOUNDED: usize = 1 << 11;
    /// The heap is an arena's.
    pub(crate) const ARENA: usize = 1 << 12;
    /// A fiber ended the arena's `eval` on another thread, so the thread that entered must leave.
    pub(crate) const DESERTED: usize = 1 << 13;
    pub(super) const ALL: usize = 0xFF00;
}
const SERIAL_SHIFT: u32 = 16;

/// The standard and library heaps have the first serials and slots to themselves.
const BUILT_IN: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Live,
    /// It has no handle, and shrinks as its blocks are freed.
    Orphaned,
    /// It was destroyed: whoever holds a lane closes all its pages.
    Doomed,
}

/// The alignment leaves room for a slot in a handle.
#[repr(C, align(256))]
pub(crate) struct HeapCore {
    pub(super) gate: plain::AtomicUsize,
    /// Points at `config_room`, or at a built-in heap's defaults.
    config: plain::AtomicPtr<Config>,
    /// The creating thread's identity if the heap is unshared, and otherwise zero.
    pub(super) creator: Word,
    pub(super) first_lane: AtomicPtr<Lane>,
    pub(super) stage: AtomicU8,
    is_tracked: Flag,
    /// Whether `validate` has reported damage.
    pub(super) is_known_corrupt: Flag,
    /// Whether this is a heap for signals, and whether the record is on their list.
    pub(super) serves_signals: Flag,
    pub(super) is_signal_listed: Flag,
    pub(super) next_for_signals: Link<HeapCore>,
    place: Place,

    // What follows is written often, so the line above stays shared.
    pub(super) handles: AtomicUsize,
    pub(super) pins: AtomicUsize,
    /// Blocks that are retired and not yet freed, with `life::DOOM_WAITS`.
    pub(super) retired: AtomicUsize,
    /// Objects whose blocks were retired, which no lane hears of.
    pub(super) retired_objects: plain::AtomicUsize,
    pub(super) failed_allocs: plain::AtomicUsize,
    pub(super) countdown: plain::AtomicU64,
    /// The abandoned lanes whose anchor this heap is.
    pub(super) abandoned_lanes: plain::AtomicUsize,
    pub(super) is_unswept: plain::AtomicBool,
    pub(super) next_unswept: Link<HeapCore>,
    pub(super) supply: Supply,
    pub(super) bump: Bump,
    extension: Extension,
    config_room: UnsafeCell<MaybeUninit<Config>>,
}

// SAFETY: `config_room` is written only before `config` points at it, or while the record is unused.
unsafe impl Sync for HeapCore {}
impl RefUnwindSafe for HeapCore {}

// SAFETY: every field is an atomic for which zero is valid, or is `MaybeUninit`.
unsafe impl Record for HeapCore {
    fn place(&self) -> &Place {
        &self.place
    }
}

impl HeapCore {
    /// A heap that always has a handle. `index` is below [`BUILT_IN`].
    pub(super) const fn built_in(index: usize, config: &'static Config) -> Self {
        Self {
            gate: plain::AtomicUsize::new((index + 1) << SERIAL_SHIFT | index),
            config: plain::AtomicPtr::new(ptr::from_ref(config).cast_mut()),
            creator: Word::zero(),
            first_lane: AtomicPtr::new(ptr::null_mut()),
            stage: AtomicU8::new(Stage::Live as u8),
            is_tracked: Flag::zero(),
            is_known_corrupt: Flag::zero(),
            serves_signals: Flag::zero(),
            is_signal_listed: Flag::zero(),
            next_for_signals: Link::none(),
            place: Place::none(),
            handles: AtomicUsize::new(1),
            pins: AtomicUsize::new(1),
            retired: AtomicUsize::new(0),
            retired_objects: plain::AtomicUsize::new(0),
            failed_allocs: plain::AtomicUsize::new(0),
            countdown: plain::AtomicU64::new(0),
            abandoned_lanes: plain::AtomicUsize::new(0),
            is_unswept: plain::AtomicBool::new(false),
            next_unswept: Link::none(),
            supply: Supply::new(),
            bump: Bump::new(),
            extension: Extension {
                value: plain::AtomicPtr::new(ptr::null_mut()),
                release: Address::zero(),
            },
            config_room: UnsafeCell::new(MaybeUninit::uninit()),
        }
    }

    /// Gives an unused record a new identity, and clears its counts.
    pub(super) fn renew(&self) {
        static SERIALS: plain::AtomicUsize = plain::AtomicUsize::new(BUILT_IN + 1);
        let slot = BUILT_IN + self.place.index() as usize % (SLOTS - BUILT_IN);
        let serial = SERIALS.fetch_add(1, Relaxed);
        self.gate
            .store(serial << SERIAL_SHIFT | bar::NEW_TO_GLOBAL | slot, Relaxed);
        self.first_lane.store(ptr::null_mut(), Relaxed);
        self.stage.store(Stage::Live as u8, Relaxed);
        self.retired.store(0, Relaxed);
        self.retired_objects.store(0, Relaxed);
        self.failed_allocs.store(0, Relaxed);
        self.is_known_corrupt.set(false);
        self.serves_signals.set(false);
        self.bump.rewind();
    }

    /// # Safety
    ///
    /// This is the heap's only configuration, and it has served no allocation.
    pub(super) unsafe fn configure(&self, mut config: Config) {
        if checker::is_running() {
            config.checks = Checks::Full;
        }
        note_write(self);
        let room = self.config_room.get().cast::<Config>();
        // SAFETY: nobody reads the room until the store below, or until the heap is pinned.
        unsafe { room.write(config) };
        // ORDERING: Release pairs with the Acquire in `config`. No model checks it, because
        // loom would have to stop at every read of a heap's attributes.
        self.config.store(room, Release);
        self.is_tracked.set(config.is_tracked);
        if config.is_arena {
            self.gate.fetch_or(bar::ARENA, Relaxed);
        }
        if config.is_zeroed || !config.has_plain_blocks() {
            self.gate.fetch_or(bar::ATTRIBUTES, Relaxed);
        }
    }

    /// Gives a built-in heap that has served nothing `checked` attributes, if it still has `defaults`.
    pub(super) fn check_fully(&self, defaults: &'static Config, checked: &'static Config) {
        let [defaults, checked] =
            [defaults, checked].map(|config| ptr::from_ref(config).cast_mut());
        self.gate.fetch_or(bar::ATTRIBUTES, Relaxed);
        let _ = self
            .config
            .compare_exchange(defaults, checked, Relaxed, Relaxed);
    }

    /// The attributes of a heap that the caller keeps alive.
    #[inline]
    pub(crate) fn config(&self) -> &Config {
        note_read(self);
        // ORDERING: Acquire pairs with the Release in `configure`. No model checks it, because
        // loom would have to stop at every read of a heap's attributes.
        // SAFETY: a live heap's pointer is set, and what it points at does not change.
        unsafe { &*self.config.load(Acquire) }
    }

    /// A number that no other heap has, and that grows in the order of creation.
    #[inline]
    pub(crate) fn serial(&self) -> u64 {
        (self.gate.load(Relaxed) >> SERIAL_SHIFT) as u64
    }

    #[inline]
    pub(super) fn id(&self) -> usize {
        self.gate.load(Relaxed) & !bar::ALL
    }

    #[inline]
    pub(super) fn slot(&self) -> u8 {
        self.gate.load(Relaxed) as u8
    }

    /// A lane's holder learns of a change through the lane's inbox.
    #[inline]
    pub(super) fn stage(&self) -> Stage {
        // ORDERING: Acquire pairs with the Release in `advance`: a doomed heap's users are done.
        match self.stage.load(Acquire) {
            0 => Stage::Live,
            1 => Stage::Orphaned,
            _ => Stage::Doomed,
        }
    }

    /// Whether the record still is the heap with this serial, and has a handle.
    pub(crate) fn is_live(&self, serial: u64) -> bool {
        self.stage() == Stage::Live && self.serial() == serial
    }

    #[inline]
    pub(crate) fn is_tracked(&self) -> bool {
        self.is_tracked.get()
    }

    #[inline(always)]
    pub(super) fn is_arena(&self) -> bool {
        self.gate.load(Relaxed) & bar::ARENA != 0
    }

    /// Whether the heap is a tenant's that can refuse a request while the system has memory.
    pub(super) fn is_bounded_tenant(&self) -> bool {
        let config = self.config();
        let is_fixed = config.growth == Growth::Fixed && !config.for_signals;
        !self.is_built_in() && (self.supply.limit().is_some() || is_fixed)
    }

    /// Keeps what a panic allocates out of this heap's cached blocks too. A built-in heap is no
    /// tenant's, so it keeps its fast path.
    pub(super) fn note_bounded(&self) {
        if !self.is_built_in() {
            self.gate.fetch_or(bar::BOUNDED, Relaxed);
        }
    }

    fn is_built_in(&self) -> bool {
        usize::from(self.slot()) < BUILT_IN
    }

    #[inline]
    pub(crate) fn extension(&self) -> &Extension {
        &self.extension
    }
}

/// One word that a higher layer may hang on a heap.
pub(crate) struct Extension {
    value: plain::AtomicPtr<()>,
    release: Address,
}

impl Extension {
    #[inline]
    pub(crate) fn get(&self) -> *mut () {
        // ORDERING: Acquire pairs with the Release in `install`. No model sees this word, so
        // `object::tracker` repeats the ordering on one that they do see.
        self.value.load(Acquire)
    }

    /// Sets the word unless it is set. `release` gets it when the heap ends,
    /// perhaps inside a `free`. The caller keeps the heap alive meanwhile.
    pub(crate) fn install(
        &self,
        value: *mut (),
        release: unsafe fn(*mut ()),
    ) -> Result<(), *mut ()> {
        // ORDERING: Release pairs with the Acquire in `get`, and in a failed exchange here.
        // No model sees this word, so `object::tracker` repeats the ordering on one that they do.
        self.value
            .compare_exchange(ptr::null_mut(), value, AcqRel, Acquire)?;
        self.release.set(release as *mut u8);
        Ok(())
    }

    /// # Safety
    ///
    /// The heap is ending, so nothing else uses the word.
    pub(super) unsafe fn release(&self) {
        let value = self.get();
        if !value.is_null() {
            self.value.store(ptr::null_mut(), Relaxed);
            // SAFETY: `install` stored this function for this value.
            unsafe {
                core::mem::transmute::<*mut u8, unsafe fn(*mut ())>(self.release.get())(value)
            };
        }
    }
}
