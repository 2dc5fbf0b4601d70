//! What a lane's holder does with its bins and pages.
//!
//! Every `unsafe fn` here requires that the caller holds the lane.
//!
//! # Invariants
//!
//! - Each page is on one list: its shelf's if it has a free or uncarved block, else `full`.
//! - No page is left with no block out: it is closed at once.

use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;

use super::block::{Block, Key};
use super::class::SizeClass;
use super::config::Checks;
use super::double_free;
use super::error::AllocError;
use super::fault::Fault;
use super::guard::Guarded;
use super::lane::{Bin, Lane, Shelf};
use super::page::{Kind, Page, PageList};
use super::record::Stage;
use crate::os::arch::prefetch;
use crate::space::{Run, SLICE};

/// A refill carves about this much, so that memory is touched only as it is needed.
const CARVE_BYTES: usize = 4096;

/// A block that is no longer the lane's.
pub(super) struct Taken {
    pub(super) block: Block,
    pub(super) size: usize,
    pub(super) history: History,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum History {
    /// It was on a free list.
    Listed,
    /// It comes straight from slices that read as zero.
    Zero,
    /// It comes straight from slices that were used before.
    Dirty,
}

impl Lane {
    #[cfg_attr(tenure_optimized, inline(always))]
    pub(super) unsafe fn pop(&self, bin: &Bin) -> Option<Block> {
        self.exclusive.touch();
        // SAFETY: a bin, and the blocks in it, are the holder's.
        let block = unsafe { Block::new(NonNull::new(bin.head.get_settled())?) };
        let key = self.key();
        let next = if key.is_on() {
            let next = block
                .next(key)
                .unwrap_or_else(|| self.report_write_after_free(block));
            block.unmark();
            next
        } else {
            block.next(Key::OFF)?
        };
        prefetch(next);
        bin.head.set(next);
        bin.room.add(1);
        Some(block)
    }

    /// Puts a block of this lane in its bin, if there is room.
    #[cfg_attr(tenure_optimized, inline(always))]
    pub(super) unsafe fn try_push(&self, bin: &Bin, block: Block, key: Key) -> bool {
        self.exclusive.touch();
        // SAFETY: only the holder writes a bin.
        let (head, room) = unsafe { (bin.head.get_settled(), bin.room.get_settled()) };
        // Testing what is left, and not the room, lets the subtraction be the test.
        let left = room.wrapping_sub(1);
        if left >= 0 {
            block.link(head, key);
            bin.head.set(block.start().as_ptr());
            bin.room.set(left);
        }
        left >= 0
    }

    #[cold]
    #[inline(never)]
    fn report_write_after_free(&self, block: Block) -> ! {
        Fault::WriteAfterFree.abort(Some(self.heap()), block.addr())
    }

    pub(super) unsafe fn take_small(&'static self, class: SizeClass) -> Result<Taken, AllocError> {
        let (bin, shelf, size) = (self.bin(class), self.shelf(class), class.size());
        loop {
            // SAFETY: the caller holds the lane.
            unsafe {
                if let Some(block) = self.pop(bin) {
                    return Ok(Taken {
                        block,
                        size,
                        history: History::Listed,
                    });
                }
                // Draining seldom lets each remote list grow, and spreads its cache misses.
                if shelf.open.first().is_none() {
                    self.drain();
                }
            }
            let page = match shelf.open.first() {
                Some(page) => page,
                None => self.add_page(class)?,
            };
            if let Some(taken) = self.refill(bin, shelf, page, size) {
                return Ok(taken);
            }
        }
    }

    /// Moves blocks of an open page to the empty bin, or returns one if they are too big for that.
    #[inline]
    fn refill(&self, bin: &Bin, shelf: &Shelf, page: &'static Page, size: usize) -> Option<Taken> {
        let mut direct = None;
        let mut blocks = page.carved.get() - page.used.get();
        if blocks > 0 {
            bin.head.set(page.free.get());
            page.free.set(ptr::null_mut());
        } else if size >= CARVE_BYTES && page.has_plain_blocks.get() {
            (direct, blocks) = (Some(self.carve_one(page)), 1);
        } else {
            blocks = self.carve(page, bin);
        }
        page.used.add(blocks);
        shelf.out.add(blocks as usize);
        if page.is_full() {
            shelf.open.remove(page);
            self.full.push(page);
        }
        if direct.is_none() {
            bin.room.sub(blocks as isize);
            self.may_have_cached.set(true);
        }
        direct
    }

    /// Links the page's next uncarved blocks into the empty bin. Returns how many.
    fn carve(&self, page: &Page, bin: &Bin) -> u32 {
        let (size, key, carved) = (page.block_size.get(), self.key(), page.carved.get());
        // Memory that is resident already costs nothing to touch.
        let bytes = if page.is_zero.get() || carved == 0 && page.bytes() == SLICE {
            CARVE_BYTES
        } else {
            SLICE
        };
        let blocks = (bytes as u32 / size as u32)
            .max(1)
            .min(page.capacity.get() - carved);
        let first = page.block(carved as usize);
        // SAFETY: the uncarved blocks of a page are its holder's, and are not null.
        let block_at =
            |index| unsafe { Block::new(NonNull::new_unchecked(first.add(index * size))) };
        let last = block_at(blocks as usize - 1);
        last.link(ptr::null_mut(), key);
        // SAFETY: every block from the first to the last is uncarved.
        unsafe { block_at(0).link_up_to(last, size, key) };
        if self.heap().config().checks == Checks::Full {
            for block in (0..blocks as usize).map(block_at) {
                // SAFETY: no class of such a heap is too small for an empty block's guards.
                unsafe { Guarded::dress(block, page.room(), 0, 1) };
            }
        }
        bin.head.set(first);
        // Pages start their first list at different blocks, or their busiest would share a cache set.
        let turn = if carved == 0 {
            first.addr() / SLICE * 5 % blocks as usize
        } else {
            0
        };
        if turn > 0 {
            last.link(first, key);
            block_at(turn - 1).link(ptr::null_mut(), key);
            bin.head.set(block_at(turn).start().as_ptr());
        }
        page.note_carved(blocks);
        blocks
    }

    /// Takes the page's next uncarved block, leaving fresh memory untouched.
    fn carve_one(&self, page: &Page) -> Taken {
        // SAFETY: the uncarved blocks of a page are its holder's, and are not null.
        let block = unsafe {
            Block::new(NonNull::new_unchecked(
                page.block(page.carved.get() as usize),
            ))
        };
        page.note_carved(1);
        if !page.is_zero.get() {
            block.unmark();
        }
        fresh(page, block)
    }

    #[cold]
    fn add_page(&'static self, class: SizeClass) -> Result<&'static Page, AllocError> {
        let (heap, shelf) = (self.heap(), self.shelf(class));
        let [best, snug, least] = class.page_slices(shelf.out.get());
        let mut slices = best;
        loop {
            match heap.take(slices) {
                Ok(run) => return Ok(self.open_page(run, class)),
                Err(_) if slices > snug => slices = snug,
                Err(_) if slices > least => slices = least,
                Err(error) => return Err(error),
            }
        }
    }

    fn open_page(&'static self, run: Run, class: SizeClass) -> &'static Page {
        let bin = match self.heap().config().has_plain_blocks() {
            true => self.home(class).into_raw(),
            false => ptr::null_mut(),
        };
        let page = Page::open_small(run, self, class, bin);
        self.shelf(class).open.push(page);
        page
    }

    /// `size` and `align` are at most `space::MAX_BYTES`.
    pub(super) unsafe fn take_large(
        &'static self,
        size: usize,
        align: usize,
    ) -> Result<Taken, AllocError> {
        self.exclusive.touch();
        // SAFETY: the caller holds the lane.
        unsafe { self.drain() };
        let slices = size.max(1).div_ceil(SLICE) + (align - 1) / SLICE;
        Ok(self.open_large(self.heap().take(slices)?, align))
    }

    fn open_large(&'static self, run: Run, align: usize) -> Taken {
        let page = Page::open_large(run, self, align);
        self.full.push(page);
        self.large_blocks.add(1);
        self.large_bytes.add(page.block_size.get());
        // SAFETY: the page's one block is ours, and is not null.
        fresh(page, unsafe {
            Block::new(NonNull::new_unchecked(page.first.get()))
        })
    }

    /// Returns a block to its page, which is one of this lane's.
    #[inline]
    pub(super) unsafe fn put_in_page(&'static self, page: &'static Page, block: Block) {
        // SAFETY: the caller holds the lane, and a large page has no other block.
        unsafe {
            match page.kind() {
                Kind::Large => self.close_large(page),
                _ => self.put_in_small_page(page, block),
            }
        }
    }

    #[cfg_attr(tenure_optimized, inline(always))]
    pub(super) unsafe fn put_in_small_page(&'static self, page: &'static Page, block: Block) {
        // SAFETY: the caller holds the lane, and `block` is a chain of one.
        unsafe { self.splice(page, block, block, 1) };
    }

    /// Takes back the remote list of a page that was in the inbox.
    pub(super) unsafe fn take_remote(&'static self, page: &'static Page) {
        self.exclusive.touch();
        #[cfg(tenure_loom_heap)]
        assert_ne!(page.kind(), Kind::Vacant, "a posted page was closed");
        let (remote, first) = (page.remote.take(), page.first.get());
        self.objects.sub(remote.objects() as isize);
        // SAFETY: the caller holds the lane. A posted page's list is not empty, and is now ours.
        unsafe {
            if page.kind() == Kind::Large {
                return self.close_large(page);
            }
            if !page.suspect.get().is_null() {
                double_free::judge_suspect(page, remote);
            }
            let [head, tail] = [remote.head(first), remote.tail(first)]
                .map(|end| Block::new(NonNull::new_unchecked(end)));
            if tail.next(self.key()).is_none() && !self.heap().is_known_corrupt.get() {
                self.report_write_after_free(tail);
            }
            self.splice(page, head, tail, remote.blocks() as u32);
        }
    }

    /// Returns a chain of blocks to their small page, and moves the page if need be.
    #[cfg_attr(tenure_optimized, inline(always))]
    unsafe fn splice(&'static self, page: &'static Page, head: Block, tail: Block, blocks: u32) {
        let was_full = page.is_full();
        // SAFETY: the caller holds the lane.
        unsafe {
            self.chain_to_page(page, self.shelf(page.class()), head, tail, blocks);
            if was_full || page.used.get() == 0 {
                self.reshelve(page, was_full);
            }
        }
    }

    /// Puts a chain of blocks at the front of their small page's free list.
    #[cfg_attr(tenure_optimized, inline(always))]
    pub(super) unsafe fn chain_to_page(
        &self,
        page: &Page,
        shelf: &Shelf,
        head: Block,
        tail: Block,
        blocks: u32,
    ) {
        self.exclusive.touch();
        // SAFETY: only the holder writes a page's free list.
        tail.link(unsafe { page.free.get_settled() }, self.key());
        page.free.set(head.start().as_ptr());
        page.used.sub(blocks);
        shelf.out.sub(blocks as usize);
    }

    #[cold]
    #[inline(never)]
    unsafe fn reshelve(&'static self, page: &'static Page, was_full: bool) {
        let open = &self.shelf(page.class()).open;
        (if was_full { &self.full } else { open }).remove(page);
        if page.used.get() > 0 {
            return open.push(page);
        }
        let heap = self.heap();
        if heap.config().checks == Checks::Full && !heap.is_known_corrupt.get() {
            for start in
                (0..page.carved.get() as usize).filter_map(|index| NonNull::new(page.block(index)))
            {
                // SAFETY: every carved block is dressed, and is free and so ours.
                let checked = unsafe { Guarded::check_free(Block::new(start), page.room()) };
                if let Err((fault, address)) = checked {
                    fault.abort(Some(heap), address);
                }
            }
        }
        // SAFETY: the page is off its list, and has no block out.
        unsafe { page.close() };
    }

    #[inline(never)]
    unsafe fn close_large(&self, page: &'static Page) {
        self.exclusive.touch();
        self.full.remove(page);
        self.large_blocks.sub(1);
        self.large_bytes.sub(page.block_size.get());
        // SAFETY: the page is off its list, and its one block is free.
        unsafe { page.close() };
    }

    /// Returns every cached block to its page, which closes the pages that have no other out.
    pub(super) unsafe fn tidy(&'static self) {
        // A doomed heap's blocks go with their pages, and a corrupt one's lists cannot be followed.
        let heap = self.heap();
        if !self.may_have_cached.get()
            || heap.stage() == Stage::Doomed
            || heap.is_known_corrupt.get()
        {
            return;
        }
        for bin in SizeClass::all().map(|class| self.bin(class)) {
            // SAFETY: the caller holds the lane, and a cached block is in one of its pages.
            unsafe {
                while let Some(block) = self.pop(bin) {
                    self.put_in_small_page(Page::at(block.addr()).unwrap_unchecked(), block);
                }
            }
        }
        // A bound lane's fast path goes on caching.
        self.may_have_cached
            .set(!self.owner.load(Relaxed).is_null());
    }

    /// Closes every page, live blocks and all, in a heap that is doomed. Returns true.
    pub(super) unsafe fn discard(&'static self) -> bool {
        self.exclusive.touch();
        for list in self.lists() {
            while let Some(page) = list.first() {
                list.remove(page);
                // SAFETY: whoever destroyed the heap gave up every block.
                unsafe { page.close() };
            }
        }
        self.clear_stock();
        true
    }

    /// Resets the bins and counts of a lane that has no page.
    pub(super) fn clear_stock(&self) {
        for class in SizeClass::all() {
            self.bin(class).head.set(ptr::null_mut());
            self.bin(class).room.set(class.cache_limit());
            self.shelf(class).out.set(0);
        }
        self.large_blocks.set(0);
        self.large_bytes.set(0);
        self.may_have_cached.set(false);
    }

    pub(super) fn lists(&self) -> impl Iterator<Item = &PageList> {
        [&self.full]
            .into_iter()
            .chain(SizeClass::all().map(|class| &self.shelf(class).open))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lists().all(|list| list.first().is_none())
    }
}

fn fresh(page: &Page, block: Block) -> Taken {
    let history = if page.is_zero.get() {
        History::Zero
    } else {
        History::Dirty
    };
    Taken {
        block,
        size: page.block_size.get(),
        history,
    }
}
