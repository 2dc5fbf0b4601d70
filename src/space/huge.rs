//! The runs that have a mapping of their own: which get one, and unmapping them.
//!
//! No model checks the waiting list: what it orders is a write and a system call, and loom sees neither.

use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{Run, SLICE, map, zone};
use crate::os::checker::{self, Event, span};
use crate::os::memory;
use crate::sync::plain::{AtomicBool, AtomicPtr, AtomicUsize};

/// The lowest threshold, which is above every page of small blocks, and the highest.
const LOWEST_THRESHOLD: usize = 512 << 10;
pub(super) const HIGHEST_THRESHOLD: usize = 32 << 20;

/// A run of more slices gets a mapping of its own, unless it is to be divided.
static THRESHOLD: AtomicUsize = AtomicUsize::new(HIGHEST_THRESHOLD / SLICE);
static IS_ALLOWED: AtomicBool = AtomicBool::new(true);

pub(super) fn is_wanted(slices: usize) -> bool {
    slices > THRESHOLD.load(Relaxed) && IS_ALLOWED.load(Relaxed)
}

/// Gives each block of this size or more a mapping of its own, from 512 KiB up.
/// Refuses a size above 32 MiB, and returns whether it took the size.
pub fn set_mapping_threshold(bytes: usize) -> bool {
    let is_valid = bytes <= HIGHEST_THRESHOLD;
    if is_valid {
        THRESHOLD.store(bytes.max(LOWEST_THRESHOLD).div_ceil(SLICE) - 1, Relaxed);
    }
    is_valid
}

/// Says whether any block may get a mapping of its own.
pub fn allow_own_mappings(is_allowed: bool) {
    IS_ALLOWED.store(is_allowed, Relaxed);
}

/// Written at the start of a mapping that waits to be unmapped.
struct Waiting {
    next: *mut Waiting,
    bytes: usize,
}

static WAITING: AtomicPtr<Waiting> = AtomicPtr::new(ptr::null_mut());

/// # Safety
///
/// The caller owns the run, which is a whole mapping, and does not use it again.
pub(super) unsafe fn unmap(run: Run) {
    map::depart();
    // SAFETY: the caller gives the mapping up.
    unsafe { memory::unmap(run.start, zone::mapped_bytes(run.slices)) };
    zone::note_unmapped(run.start);
}

/// Leaves the system call to [`unmap_waiting`].
///
/// # Safety
///
/// As for [`unmap`].
pub(super) unsafe fn unmap_later(run: Run) {
    let (waiting, bytes) = (run.start.cast::<Waiting>(), zone::mapped_bytes(run.slices));
    let note = span(run.start.as_ptr(), size_of::<Waiting>());
    checker::tell(Event::Allowed(note));
    // ORDERING: Release pairs with the Acquire in `unmap_waiting`, which reads the note.
    let _ = WAITING.fetch_update(Release, Relaxed, |next| {
        // SAFETY: the mapping is ours until the exchange succeeds.
        unsafe { waiting.write(Waiting { next, bytes }) };
        Some(waiting.as_ptr())
    });
}

/// Returns whether there were any.
pub(super) fn unmap_waiting() -> bool {
    if WAITING.load(Relaxed).is_null() {
        return false;
    }
    // ORDERING: Acquire pairs with the Release in `unmap_later`.
    let mut next = WAITING.swap(ptr::null_mut(), Acquire);
    map::depart();
    while let Some(mapping) = NonNull::new(next) {
        // SAFETY: the swap made every mapping on the list ours.
        unsafe {
            let waiting = mapping.read();
            memory::unmap(mapping.cast(), waiting.bytes);
            next = waiting.next;
        }
        zone::note_unmapped(mapping.cast());
    }
    true
}
