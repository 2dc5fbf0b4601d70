//! A chunk: one bump page of an arena, and the counted blocks in it.
//!
//! ```text
//! | header | object slots | counted blocks →    free    ← borrowed values |
//!                         floor         bottom        top          ceiling
//! ```
//!
//! **The arena's thread** counts the blocks that it makes, less those that it
//! frees inside `eval`, in `made`. **Any other free** takes one from the page's
//! atomic count, which so goes negative. **A reset** that finds the two unequal
//! sets the page aside by adding `made` to the count. Whoever brings the count
//! to zero after that closes the page.

use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crate::heap::base::error::{AllocCause, AllocError};
use crate::heap::base::size_class::MIN_ALIGN;
use crate::heap::check::fault::Fault;
use crate::heap::meta::heap::HeapCore;
use crate::heap::meta::page::Page;
use crate::heap::ownership::refcount;
use crate::heap::page::{lease::Lease, open};
use crate::heap::sample;
use crate::os::arch::rarely;
use crate::os::checker::{self, Event, RED_ZONE, span};
use crate::space::{MAX_BYTES, Run, SLICE};
use crate::sync::heap::Exclusive;
use crate::sync::relaxed::{Address, Flag, Word};

/// A counted block's size lies just before it.
const PREFIX: usize = size_of::<usize>();
/// In a prefix: the block has been freed.
const FREED: usize = 1;

/// Room for the arena's record of one value.
pub(crate) type Slot = [usize; 3];

/// Stands in until an arena has a page. It has no room, so it is never written.
pub(crate) static EMPTY: Chunk = Chunk::blank();

/// How much a chunk holds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Room {
    pub(crate) slots: usize,
    pub(crate) storage: usize,
}

impl Room {
    pub(crate) fn slices(self) -> Option<usize> {
        let front = self
            .slots
            .checked_mul(size_of::<Slot>())?
            .checked_add(size_of::<Chunk>())?;
        let bytes = front.checked_add(self.storage.checked_next_multiple_of(MIN_ALIGN)?)?;
        (bytes <= MAX_BYTES).then(|| bytes.div_ceil(SLICE))
    }

    /// The same, with the rest of its last slice as more storage.
    pub(crate) fn filled(self) -> Self {
        let Some(slices) = self.slices() else {
            return self;
        };
        let storage = slices * SLICE - size_of::<Chunk>() - self.slots * size_of::<Slot>();
        Self {
            storage: storage & !(MIN_ALIGN - 1),
            ..self
        }
    }
}

/// Only the arena's thread, and its handlers, touch the header.
#[repr(C)]
pub(crate) struct Chunk {
    pub(crate) top: Address,
    pub(crate) bottom: Address,
    pub(crate) made: Word,
    floor: Address,
    ceiling: Address,
    slots: Word,
    used_slots: Word,
    pub(crate) next: Address,
    /// Whether a reset has left the page to its live blocks.
    pub(crate) is_abandoned: Flag,
    /// Whether the free storage reads as zero.
    pub(crate) is_fresh: Flag,
    exclusive: Exclusive,
}

impl Chunk {
    const fn blank() -> Self {
        Self {
            top: Address::zero(),
            bottom: Address::zero(),
            made: Word::zero(),
            floor: Address::zero(),
            ceiling: Address::zero(),
            slots: Word::zero(),
            used_slots: Word::zero(),
            next: Address::zero(),
            is_abandoned: Flag::zero(),
            is_fresh: Flag::zero(),
            exclusive: Exclusive::new(),
        }
    }

    /// Makes a chunk with exactly this room, which pins the heap. Returns its address.
    pub(crate) fn open(heap: &'static HeapCore, room: Room) -> Result<*mut u8, AllocError> {
        let slices = room.slices().ok_or(AllocCause::TooLarge)?;
        open::bump(heap, slices).map(|run| Self::open_in(run, room))
    }

    fn open_in(run: Run, room: Room) -> *mut u8 {
        let ceiling = run.start.as_ptr().wrapping_add(run.bytes());
        // SAFETY: the run is ours, and starts with room for the header.
        let chunk = unsafe {
            run.start.cast().write(Self::blank());
            Self::at(run.start.as_ptr())
        };
        chunk.ceiling.set(ceiling);
        chunk
            .floor
            .set(ceiling.wrapping_sub(room.storage.next_multiple_of(MIN_ALIGN)));
        chunk.slots.set(room.slots);
        chunk.rewind();
        chunk.is_fresh.set(run.is_zero && !checker::is_running());
        run.start.as_ptr()
    }

    /// # Safety
    ///
    /// `address` is that of [`EMPTY`], or of a chunk that stays its arena's for `'a`.
    #[cfg_attr(tenure_optimized, inline(always))]
    pub(crate) unsafe fn at<'a>(address: *mut u8) -> &'a Self {
        // SAFETY: the caller vouches for it.
        unsafe { &*address.cast() }
    }

    pub(crate) fn room(&self) -> Room {
        Room {
            slots: self.slots.get(),
            storage: self.ceiling.get().addr() - self.floor.get().addr(),
        }
    }

    pub(crate) fn used(&self) -> Room {
        let free = self
            .top
            .get()
            .addr()
            .saturating_sub(self.bottom.get().addr());
        Room {
            slots: self.used_slots.get(),
            storage: self.room().storage - free,
        }
    }

    pub(crate) fn take_slot(&self) -> Option<NonNull<Slot>> {
        let index = Some(self.used_slots.get()).filter(|&index| index < self.slots.get())?;
        self.used_slots.add(1);
        let first = self
            .floor
            .get()
            .with_addr(ptr::from_ref(self).addr() + size_of::<Self>());
        NonNull::new(first.cast::<Slot>().wrapping_add(index))
    }

    /// Takes a counted block from the bottom. Returns it with its usable size.
    /// `size` is at most `isize::MAX` and `align` at most `MAX_BYTES`, so no address wraps.
    #[cfg_attr(tenure_optimized, inline(always))]
    pub(crate) fn take_block(&self, size: usize, align: usize) -> Option<(NonNull<u8>, usize)> {
        let mask = (align - 1) | (MIN_ALIGN - 1);
        let gap = if checker::is_running() { RED_ZONE } else { 0 };
        let start = self
            .bottom
            .get()
            .map_addr(|bottom| (bottom + gap + PREFIX + mask) & !mask);
        let usable = usable_for(size);
        self.extend(start, usable)?;
        self.made.add(1);
        // SAFETY: the block lies in the chunk.
        Some((unsafe { NonNull::new_unchecked(start) }, usable))
    }

    /// Grows the newest counted block where it is. Returns its new usable size.
    #[cfg_attr(tenure_optimized, inline(always))]
    pub(crate) fn grow_block(
        &self,
        start: NonNull<u8>,
        usable: usize,
        size: usize,
    ) -> Option<usize> {
        let is_newest = start.addr().get() + usable == self.bottom.get().addr();
        is_newest.then(|| self.extend(start.as_ptr(), usable_for(size)))??;
        Some(usable_for(size))
    }

    #[cfg_attr(tenure_optimized, inline(always))]
    fn extend(&self, start: *mut u8, usable: usize) -> Option<()> {
        let end = start.wrapping_add(usable);
        // SAFETY: only this thread writes it, and a handler leaves it alone while the arena is busy.
        if end > unsafe { self.top.get_settled() } {
            rarely();
            return None;
        }
        self.exclusive.touch();
        if checker::is_running() {
            let added = self.bottom.get().addr().max(prefix(start).addr())..end.addr();
            checker::tell(Event::Allowed(added));
        }
        self.bottom.set(end);
        // SAFETY: the word before the block is its own, and is aligned.
        unsafe { prefix(start).write(usable ^ seal(start)) };
        Some(())
    }

    fn rewind(&self) {
        self.exclusive.touch();
        self.bottom.set(self.floor.get());
        self.top.set(self.ceiling.get());
        self.made.set(0);
        self.used_slots.set(0);
        self.is_fresh.set(false);
        let storage = self.floor.get().addr()..self.ceiling.get().addr();
        checker::tell(Event::Forbidden(storage));
    }

    fn page(&self) -> &'static Page {
        // SAFETY: a chunk starts an open page.
        unsafe { Page::at(ptr::from_ref(self).addr()).unwrap_unchecked() }
    }

    /// Whether nothing has been taken from the chunk since it was last emptied.
    pub(crate) fn is_unused(&self) -> bool {
        self.bottom.get() == self.floor.get()
            && self.top.get() == self.ceiling.get()
            && self.used_slots.get() == 0
    }

    fn has_live_block(&self) -> bool {
        // ORDERING: Acquire pairs with the Release in `free_from_afar`: those blocks' users are done.
        let freed_afar = self.page().state.load(Acquire);
        freed_afar.wrapping_add(self.made.get() as u64) != 0
    }

    /// Empties the chunk for reuse, unless a counted block in it is live.
    pub(crate) fn try_recycle(&self) -> bool {
        let is_empty = !self.has_live_block();
        if is_empty {
            self.page().state.store(0, Relaxed);
            self.rewind();
        }
        is_empty
    }

    /// Leaves the page to its live blocks, or closes it if it has none.
    ///
    /// # Safety
    ///
    /// The chunk at `address` is off its arena's list, and the arena does not use it again.
    pub(crate) unsafe fn abandon(address: *mut u8) {
        // SAFETY: the chunk is the arena's until the count changes.
        let chunk = unsafe { Self::at(address) };
        let (page, made) = (chunk.page(), chunk.made.get() as u64);
        chunk.is_abandoned.set(true);
        page.heap().bump.escaped_pages.fetch_add(1, Relaxed);
        // ORDERING: both halves pair with `free_from_afar`, so whoever closes the page sees all its use.
        if page.state.fetch_add(made, AcqRel).wrapping_add(made) == 0 {
            // SAFETY: no block is left.
            unsafe { close(page) };
        }
    }
}

/// Sizes are 8 short of a multiple of 16, so that the next block's prefix fills the gap.
#[cfg_attr(tenure_optimized, inline(always))]
fn usable_for(size: usize) -> usize {
    ((size + PREFIX + MIN_ALIGN - 1) & !(MIN_ALIGN - 1)) - PREFIX
}

#[cfg_attr(tenure_optimized, inline(always))]
fn prefix(start: *mut u8) -> *mut usize {
    start.cast::<usize>().wrapping_sub(1)
}

/// Ties a prefix to its address, so that other bytes do not pass for one.
#[cfg_attr(tenure_optimized, inline(always))]
fn seal(start: *mut u8) -> usize {
    start.addr().rotate_left(16)
}

/// The bits of a prefix that are the same for every size.
const FIXED_BITS: usize = !(2 * MAX_BYTES - MIN_ALIGN);

/// What the word before `start` says, if `start` could be a block of the bump page.
#[cfg_attr(tenure_optimized, inline(always))]
unsafe fn read_prefix(page: &Page, start: *mut u8) -> Option<usize> {
    // SAFETY: the page is open, and the word is aligned and lies in it.
    unsafe {
        if start.addr() % MIN_ALIGN != 0 || start == page.first.get_settled() {
            rarely();
            return None;
        }
        Some(prefix(start).read() ^ seal(start))
    }
}

/// The usable size of a counted block, unless it is not a live one.
///
/// # Safety
///
/// `start` is a live block of the bump page, as far as this check cannot tell.
#[cfg_attr(tenure_optimized, inline(always))]
pub(crate) unsafe fn live_size(page: &Page, start: *mut u8) -> Option<usize> {
    // SAFETY: the caller's condition is the same.
    let size = unsafe { read_prefix(page, start) }?;
    if size & FIXED_BITS != PREFIX {
        rarely();
        return None;
    }
    Some(size)
}

/// Like [`live_size`], but aborts where that gives `None`.
///
/// # Safety
///
/// As for [`live_size`].
pub(crate) unsafe fn checked_size(page: &Page, start: *mut u8) -> usize {
    // SAFETY: the caller's condition is the same.
    let fault = match unsafe { read_prefix(page, start) } {
        Some(size) if size & FIXED_BITS == PREFIX => return size,
        Some(size) if size & FIXED_BITS == PREFIX | FREED => Fault::DoubleFree,
        _ => Fault::NotABlock,
    };
    fault.abort(Some(page.heap()), start.addr())
}

/// # Safety
///
/// `start` is a counted block of this usable size, which the caller is freeing.
#[cfg_attr(tenure_optimized, inline(always))]
pub(crate) unsafe fn mark_freed(start: *mut u8, usable: usize) {
    checker::tell(Event::Forbidden(span(start, usable)));
    // SAFETY: the word before the block is its own.
    unsafe { prefix(start).write((usable | FREED) ^ seal(start)) };
}

/// Counts the free of a block from outside its arena's `eval`. After this the heap may be gone.
///
/// # Safety
///
/// The block was live, in this bump page, and is not used again.
pub(crate) unsafe fn free_from_afar(page: &'static Page) {
    // ORDERING: Release pairs with the Acquire in `has_live_block`. Both halves pair with `abandon`,
    // and with the other frees here.
    if page.state.fetch_sub(1, AcqRel) == 1 {
        // SAFETY: the page was set aside, and that was its last block.
        unsafe { close(page) };
    }
}

#[cold]
unsafe fn close(page: &'static Page) {
    let heap = page.heap();
    heap.bump.escaped_pages.fetch_sub(1, Relaxed);
    sample::freeing(page, page.first.get().addr());
    // SAFETY: the page has no block and no arena, and held a pin.
    unsafe {
        Lease::resume(page).close();
        refcount::unpin(heap);
    }
}
