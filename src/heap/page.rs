//! A page: a run of slices that holds blocks of one size, and its record in the page map.
//!
//! # Invariants
//!
//! - A page with a live block keeps its lane and its heap alive.
//! - The fields of the first cache line change only while the page has no live
//!   block, except `carved_bound`, which grows. Any thread that frees reads them.
//! - Only the lane's holder touches `free`, `used`, `carved` and the list links.
//! - When a page ends, its entries keep pointing at the record, which turns
//!   [`Kind::Vacant`]. That is how a late double free is told from a foreign pointer.

use core::iter;
use core::ptr::{self, NonNull};

use super::checked;
use super::class::SizeClass;
use super::lane::Lane;
use super::record::HeapCore;
use super::remote::RemoteList;
use crate::space::{Region, Run, SLICE, map};
use crate::sync::heap::{note_read, note_write};
use crate::sync::relaxed::{Address, Byte, Flag, Half, Link, Word, raw};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Vacant,
    /// Blocks of one size class.
    Small,
    /// One block.
    Large,
    /// An arena's blocks, of any size.
    Bump,
}

#[repr(C)]
pub(super) struct Page {
    /// The first block.
    pub(super) first: Address,
    /// Just over 2⁶⁴ divided by the block size: see [`Self::is_block_start`].
    reciprocal: Word,
    pub(super) block_size: Word,
    heap: Link<HeapCore>,
    lane: Link<Lane>,
    region: Link<Region>,
    /// The product that the first uncarved block has.
    carved_bound: Half,
    slices: Half,
    /// The slices before `first`, which a great alignment skips.
    lead: Half,
    kind: Byte,
    class: Byte,
    /// A copy of `Config::has_plain_blocks`.
    pub(super) has_plain_blocks: Flag,
    /// Whether what has not been carved reads as zero.
    pub(super) is_zero: Flag,

    pub(super) remote: RemoteList,
    pub(super) next_posted: Link<Page>,
    pub(super) free: Address,
    /// The carved blocks that are not on `free`.
    pub(super) used: Half,
    pub(super) carved: Half,
    pub(super) capacity: Half,
    /// The low bits of the heap's serial, which outlast the page, for reports.
    heap_serial: Half,
    /// A block that may have been freed twice: see `double_free.rs`. Any thread that frees may set it.
    pub(super) suspect: Address,
    previous: Link<Page>,
    next: Link<Page>,
}

const _: () = assert!(size_of::<Page>() <= size_of::<map::RecordRoom>());

impl Page {
    /// The record that an address leads to. It may be vacant, or another page's by now.
    #[cfg_attr(tenure_optimized, inline(always))]
    pub(super) fn at(address: usize) -> Option<&'static Self> {
        Self::of(map::entry(address)?)
    }

    #[cfg_attr(tenure_optimized, inline(always))]
    pub(super) fn of(entry: &map::Entry) -> Option<&'static Self> {
        // SAFETY: only `open` fills an entry, with a record, and leaves are never unmapped.
        unsafe { entry.page.get().cast::<Self>().as_ref() }
    }

    /// # Safety
    ///
    /// The entry is that of a live block.
    #[cfg_attr(tenure_optimized, inline(always))]
    pub(super) unsafe fn of_live(entry: &map::Entry) -> &'static Self {
        // SAFETY: the entry points at the block's page, and does not change while the block lives.
        unsafe { &*entry.page.get_settled().cast() }
    }

    /// The page that holds an address now.
    #[inline]
    pub(super) fn holding(address: usize) -> Option<&'static Self> {
        Self::at(address).filter(|page| {
            page.kind() != Kind::Vacant && address.wrapping_sub(page.start().addr()) < page.bytes()
        })
    }

    /// Notes a run that the caller owns in the vacant record of its first slice.
    pub(super) fn describing(run: Run) -> &'static Self {
        // SAFETY: the map covers every run. A record's room is big enough, aligned, never
        // unmapped, and begins as zeroes, which are valid for every field.
        let page = unsafe {
            map::record(run.start.addr().get())
                .unwrap_unchecked()
                .cast::<Self>()
                .as_ref()
        };
        note_write(page);
        page.first.set(run.start.as_ptr());
        page.lead.set(0);
        page.slices.set(run.slices as u32);
        page.region.set(run.region);
        page.is_zero.set(run.is_zero);
        page
    }

    /// Makes an empty page of a size class. `bin` is where the fast path may put its blocks.
    pub(super) fn open_small(
        run: Run,
        lane: &'static Lane,
        class: SizeClass,
        bin: *mut u8,
    ) -> &'static Self {
        let page = Self::describing(run);
        page.class.set(class.index() as u8);
        page.block_size.set(class.size());
        page.reciprocal.set(usize::MAX / class.size() + 2);
        page.capacity.set((run.bytes() / class.size()) as u32);
        page.open(Kind::Small, lane.heap(), Some(lane), bin)
    }

    /// Makes a page whose one block is in use, and starts at the first multiple of `align`.
    pub(super) fn open_large(run: Run, lane: &'static Lane, align: usize) -> &'static Self {
        let page = Self::describing(run);
        let lead = run.start.addr().get().wrapping_neg() & (align - 1);
        page.first.set(run.start.as_ptr().wrapping_add(lead));
        page.lead.set((lead / SLICE) as u32);
        page.block_size.set(run.bytes() - lead);
        page.capacity.set(1);
        page.open(Kind::Large, lane.heap(), Some(lane), ptr::null_mut());
        page.carved.set(1);
        page.used.set(1);
        page
    }

    pub(super) fn open_bump(run: Run, heap: &'static HeapCore) -> &'static Self {
        Self::describing(run).open(Kind::Bump, heap, None, ptr::null_mut())
    }

    fn open(
        &'static self,
        kind: Kind,
        heap: &'static HeapCore,
        lane: Option<&'static Lane>,
        bin: *mut u8,
    ) -> &'static Self {
        self.heap.set(Some(heap));
        self.heap_serial.set(heap.serial() as u32);
        self.lane.set(lane);
        self.has_plain_blocks.set(heap.config().has_plain_blocks());
        self.carved_bound.set(0);
        self.remote.reset();
        self.free.set(ptr::null_mut());
        self.suspect.set(ptr::null_mut());
        self.used.set(0);
        self.carved.set(0);
        self.kind.set(kind as u8);
        map::fill(
            self.start().addr(),
            self.slices(),
            bin,
            raw(Some(self)).cast(),
        );
        checked::page_opened(self);
        self
    }

    /// Ends the page, and gives its slices back to its heap.
    ///
    /// # Safety
    ///
    /// The page is the caller's, is on no list, and none of its blocks is used again.
    pub(super) unsafe fn close(&'static self) {
        note_write(self);
        checked::page_closing(self);
        if self.kind() == Kind::Small {
            map::fill(
                self.start().addr(),
                self.slices(),
                ptr::null_mut(),
                raw(Some(self)).cast(),
            );
        }
        self.kind.set(Kind::Vacant as u8);
        // SAFETY: the run came from this heap, and the caller gives it up.
        unsafe { self.heap().give_back(self.run()) };
    }

    #[cfg_attr(tenure_optimized, inline(always))]
    pub(super) fn kind(&self) -> Kind {
        match self.kind.get() {
            1 => Kind::Small,
            2 => Kind::Large,
            3 => Kind::Bump,
            _ => Kind::Vacant,
        }
    }

    #[cfg_attr(tenure_optimized, inline(always))]
    pub(super) fn is(&self, kind: Kind) -> bool {
        self.kind.get() == kind as u8
    }

    /// The class of a small page.
    #[cfg_attr(tenure_optimized, inline(always))]
    pub(super) fn class(&self) -> SizeClass {
        // SAFETY: the field is zero, or `open_small` wrote an index.
        unsafe { SizeClass::from_index(self.class.get()) }
    }

    /// The heap of a page that is open.
    #[cfg_attr(tenure_optimized, inline(always))]
    pub(super) fn heap(&self) -> &'static HeapCore {
        note_read(self);
        self.heap.get().unwrap_or(&super::standard::LIBRARY)
    }

    #[cfg_attr(tenure_optimized, inline(always))]
    pub(super) fn is_in(&self, heap: &HeapCore) -> bool {
        raw(self.heap.get()) == raw(Some(heap))
    }

    /// The heap that the page belongs to or last belonged to, pinned, if it still exists.
    pub(super) fn pin_heap(&self) -> Option<&'static HeapCore> {
        let heap = self.heap.get()?;
        (heap.serial() as u32 == self.heap_serial.get() && heap.try_pin()).then_some(heap)
    }

    /// The lane of a small or large page.
    #[cfg_attr(tenure_optimized, inline(always))]
    pub(super) fn lane(&self) -> &'static Lane {
        self.lane.get().unwrap_or(&super::lane::NO_LANE)
    }

    pub(super) fn start(&self) -> *mut u8 {
        self.first
            .get()
            .wrapping_sub(self.lead.get() as usize * SLICE)
    }

    fn slices(&self) -> usize {
        self.slices.get() as usize
    }

    pub(super) fn bytes(&self) -> usize {
        self.slices() * SLICE
    }

    /// The run that [`Self::describing`] noted.
    pub(super) fn run(&self) -> Run {
        note_read(self);
        Run {
            start: NonNull::new(self.start()).unwrap_or(NonNull::dangling()),
            slices: self.slices(),
            region: self.region.get(),
            is_zero: self.is_zero.get(),
        }
    }

    /// Whether a carved block starts at `address`, which is in this small page.
    ///
    /// Times the reciprocal, the offset of block *n* wraps to *n* small steps, and
    /// any other offset is huge (after Lemire, Kaser and Kurz, 2019).
    #[cfg_attr(tenure_optimized, inline(always))]
    pub(super) fn is_block_start(&self, address: usize) -> bool {
        // SAFETY: these change only while the page has no live block.
        let (first, reciprocal) =
            unsafe { (self.first.get_settled(), self.reciprocal.get_settled()) };
        address.wrapping_sub(first.addr()).wrapping_mul(reciprocal)
            < self.carved_bound.get() as usize
    }

    /// Notes that more blocks of this small page are carved.
    pub(super) fn note_carved(&self, blocks: u32) {
        self.carved.add(blocks);
        let step = self.block_size.get().wrapping_mul(self.reciprocal.get());
        self.carved_bound.add(blocks * step as u32);
    }

    /// The start of the carved block that holds `address`, in a small or large page.
    pub(super) fn block_around(&self, address: usize) -> Option<NonNull<u8>> {
        let offset = address.checked_sub(self.first.get().addr())?;
        let start = self.block(offset.checked_div(self.block_size.get())?);
        NonNull::new(start)
            .filter(|_| self.kind() == Kind::Large || self.is_block_start(start.addr()))
    }

    #[inline]
    pub(super) fn block(&self, index: usize) -> *mut u8 {
        self.first.get().wrapping_add(index * self.block_size.get())
    }

    /// The bytes of a block that come before its link on the retired list.
    pub(super) fn room(&self) -> usize {
        self.block_size.get() - self.heap().config().tail_bytes()
    }

    #[cfg_attr(tenure_optimized, inline(always))]
    pub(super) fn is_full(&self) -> bool {
        self.used.get() == self.capacity.get()
    }
}

/// A ring of pages, first in, first out, which only the lane's holder touches.
pub(super) struct PageList(Link<Page>);

impl PageList {
    pub(super) const fn new() -> Self {
        Self(Link::none())
    }

    #[inline]
    pub(super) fn first(&self) -> Option<&'static Page> {
        self.0.get()
    }

    pub(super) fn push(&self, page: &'static Page) {
        let first = self.first().unwrap_or(page);
        let last = self
            .first()
            .and_then(|first| first.previous.get())
            .unwrap_or(page);
        join(last, page);
        join(page, first);
        self.0.set(Some(first));
    }

    pub(super) fn remove(&self, page: &'static Page) {
        let (previous, next) = (
            page.previous.get().unwrap_or(page),
            page.next.get().unwrap_or(page),
        );
        join(previous, next);
        if raw(self.first()) == raw(Some(page)) {
            self.0.set(Some(next).filter(|&next| !ptr::eq(next, page)));
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &'static Page> {
        iter::successors(self.first(), |page| {
            page.next
                .get()
                .filter(|&next| raw(Some(next)) != raw(self.first()))
        })
    }
}

fn join(before: &'static Page, after: &'static Page) {
    before.next.set(Some(after));
    after.previous.set(Some(before));
}
