//! Freeing's fast paths, which are inlined, and the steps from them to the general one.
//!
//! Every private `unsafe fn` here requires that the caller gives up a live block, and that
//! an entry or a page is that block's.

use core::ptr::NonNull;

use super::block::{Block, Key};
use super::config::Reclaim;
use super::found::Found;
use super::lane::{Bin, Home, Lane};
use super::page::{Kind, Page};
use super::route::send_home;
use super::thread::Thread;
use super::{bump, retired, sheet, watch};
use crate::os::arch::{prefetch, rarely};
use crate::space::map;

/// # Safety
///
/// `start` is a live block that is not an object, and is not used again.
#[cfg_attr(tenure_optimized, inline(always))]
pub(crate) unsafe fn free_block(start: NonNull<u8>) {
    // SAFETY: the caller's conditions are the same.
    unsafe { free::<false>(start.as_ptr()) }
}

/// # Safety
///
/// `start` is a live block from `alloc_object`, and is not used again.
#[cfg_attr(tenure_optimized, inline(always))]
pub(crate) unsafe fn free_object(start: NonNull<u8>) {
    // SAFETY: the caller's conditions are the same.
    unsafe { free::<true>(start.as_ptr()) }
}

/// # Safety
///
/// `start` is null, or a live block that is not used again.
#[cfg_attr(tenure_optimized, inline(always))]
pub(super) unsafe fn free<const IS_OBJECT: bool>(start: *mut u8) {
    // SAFETY: the caller's conditions are the same.
    unsafe {
        let Some(entry) = map::entry(start.addr()) else {
            return free_slowly(start, IS_OBJECT);
        };
        match home_in(entry).map(Home::parts) {
            Some(home) => {
                free_to_bin::<IS_OBJECT>(start, || Page::of_live(entry), home, Thread::current());
            }
            None => free_without_bin::<IS_OBJECT>(start, Page::of(entry)),
        }
    }
}

/// Like [`free_block`], and quicker if the block is of the default heap and has about this size.
///
/// The map only confirms the guess, so nothing that follows has to wait for it.
///
/// # Safety
///
/// As for [`free_block`].
#[cfg(not(tenure_model))]
#[cfg_attr(tenure_optimized, inline(always))]
pub(crate) unsafe fn free_sized(start: *mut u8, size: usize) {
    use super::class::{MIN_ALIGN, SizeClass};

    // SAFETY: the caller's conditions are the same, and the bin is the entry's.
    unsafe {
        let Some(entry) = map::entry(start.addr()) else {
            return free_slowly(start, false);
        };
        let (thread, lane) = (Thread::current(), Thread::likely_lane());
        let guess = SizeClass::tabled(size, MIN_ALIGN).map(|class| lane.bin(class));
        match guess.filter(|&bin| core::ptr::addr_eq(bin, entry.bin.get_settled())) {
            Some(bin) => free_to_bin::<false>(start, || Page::of_live(entry), (lane, bin), thread),
            // A second read of the bin lets the first be part of the comparison.
            None => match NonNull::new(entry.bin.get()).map(|bin| Home::from_raw(bin.as_ptr())) {
                Some(home) => free_to_other_bin(start, Page::of_live(entry), home, thread),
                None => free_without_bin::<false>(start, Page::of(entry)),
            },
        }
    }
}

/// The bin that takes a block.
///
/// # Safety
///
/// `start` is a live block.
pub(crate) unsafe fn home_of(start: NonNull<u8>) -> Home {
    // SAFETY: the entry is the live block's.
    let home = map::entry(start.addr().get()).and_then(|entry| unsafe { home_in(entry) });
    home.unwrap_or_else(Home::none)
}

/// Like [`free_object`], without a look at the map.
///
/// # Safety
///
/// As for [`free_object`], and `home` is the block's or [`Home::none`].
#[cfg_attr(tenure_optimized, inline(always))]
pub(crate) unsafe fn free_object_to(start: NonNull<u8>, home: Home) {
    #[cold]
    #[inline(never)]
    unsafe fn after_miss(start: NonNull<u8>) {
        // SAFETY: the caller's conditions are the same.
        unsafe { free_object(start) }
    }

    let (lane, bin) = home.parts();
    // SAFETY: the caller gives the block up, and no thread enters the lane of no home.
    unsafe {
        let (block, thread) = (Block::new(start), Thread::current());
        if !thread.try_enter(lane) {
            return after_miss(start);
        }
        // A block with a bin has an entry.
        let page = || Page::of_live(map::entry(block.addr()).unwrap_unchecked());
        put_in_own_lane::<true>(block, page, (lane, bin, lane.key()), thread);
    }
}

/// Frees a block whose bin is not the one that was guessed.
#[cfg(not(tenure_model))]
#[cold]
#[inline]
unsafe fn free_to_other_bin(start: *mut u8, page: &'static Page, home: Home, thread: &Thread) {
    // SAFETY: the caller gives up a live block of this page and home.
    unsafe { free_to_bin::<false>(start, || page, home.parts(), thread) }
}

#[cfg_attr(tenure_optimized, inline(always))]
unsafe fn home_in(entry: &map::Entry) -> Option<Home> {
    // SAFETY: the entry is a live block's, so it does not change. Its bin is null or a home.
    unsafe { NonNull::new(entry.bin.get_settled()).map(|bin| Home::from_raw(bin.as_ptr())) }
}

/// Frees a block whose entry names this bin of this lane. Most frees never ask for the page.
#[cfg_attr(tenure_optimized, inline(always))]
unsafe fn free_to_bin<const IS_OBJECT: bool>(
    start: *mut u8,
    page: impl Fn() -> &'static Page + Copy,
    (lane, bin): (&'static Lane, &Bin),
    thread: &Thread,
) {
    prefetch(start);
    // SAFETY: no page holds address zero, so `start` is the caller's block.
    // An entry with a bin belongs to a small page of that bin's lane.
    unsafe {
        let (block, key) = (Block::new(NonNull::new_unchecked(start)), lane.key());
        // Only the library frees an object, and it needs no checking.
        if !IS_OBJECT && key.is_on() && is_suspect(block, page(), key) {
            return free_slowly(start, IS_OBJECT);
        }
        if !thread.try_enter(lane) {
            return free_elsewhere(start, page(), IS_OBJECT);
        }
        put_in_own_lane::<IS_OBJECT>(block, page, (lane, bin, key), thread);
    }
}

/// Finishes a free in the lane that the thread has entered, and leaves it.
#[cfg_attr(tenure_optimized, inline(always))]
unsafe fn put_in_own_lane<const IS_OBJECT: bool>(
    block: Block,
    page: impl FnOnce() -> &'static Page,
    (lane, bin, key): (&'static Lane, &Bin, Key),
    thread: &Thread,
) {
    if IS_OBJECT {
        lane.objects.sub(1);
    }
    // SAFETY: the thread is in the block's lane.
    unsafe {
        if !lane.try_push(bin, block, key) {
            return overflow(block, page(), lane, bin, thread);
        }
    }
    thread.leave_and_yield(lane);
}

/// Whether the general path must look at a block of a small page: it may be no block, or be free.
#[cfg_attr(tenure_optimized, inline(always))]
fn is_suspect(block: Block, page: &Page, key: Key) -> bool {
    !page.is_block_start(block.addr()) || block.may_be_marked(key)
}

/// Finishes a fast free whose bin is full.
#[cold]
#[inline(never)]
unsafe fn overflow(
    block: Block,
    page: &'static Page,
    lane: &'static Lane,
    bin: &Bin,
    thread: &Thread,
) {
    #[inline(never)]
    unsafe fn with_reshelving(
        block: Block,
        page: &'static Page,
        lane: &'static Lane,
        thread: &Thread,
    ) {
        // SAFETY: the thread is in the page's lane.
        unsafe { lane.put_in_small_page(page, block) };
        thread.leave_and_yield(lane);
    }

    // SAFETY: the thread is in the lane, and the page is the block's, and is small.
    unsafe {
        // Keeping the rare case out of line spares the common one a stack frame.
        if page.is_full() || page.used.get() == 1 {
            return with_reshelving(block, page, lane, thread);
        }
        lane.chain_to_page(page, lane.shelf_of(bin), block, block, 1);
    }
    thread.leave_and_yield(lane);
}

/// Frees a plain block of a small page whose lane the thread cannot enter.
#[cold]
#[inline(never)]
unsafe fn free_elsewhere(start: *mut u8, page: &'static Page, is_object: bool) {
    // SAFETY: the caller gives up a live block, and its entry has a bin.
    unsafe {
        if watch::IS_ON {
            return free_slowly(start, is_object);
        }
        let block = Block::new(NonNull::new_unchecked(start));
        send_home(page, block, false, is_object);
    }
}

/// An arena's blocks are common enough to skip the general path.
#[cold]
#[inline]
unsafe fn free_without_bin<const IS_OBJECT: bool>(start: *mut u8, page: Option<&'static Page>) {
    // SAFETY: the caller gives up a live block.
    unsafe {
        let Some(page) = page.filter(|page| page.is(Kind::Bump) && !watch::IS_ON) else {
            rarely();
            return free_slowly(start, IS_OBJECT);
        };
        let Some(usable) = sheet::live_size(page, start) else {
            return free_slowly(start, IS_OBJECT);
        };
        bump::free(page, start, usable);
    }
}

#[cold]
#[inline(never)]
unsafe fn free_slowly(start: *mut u8, is_object: bool) {
    if start.is_null() {
        return;
    }
    // SAFETY: the caller gives up a live block.
    unsafe {
        watch::freeing(NonNull::new_unchecked(start));
        let found = Found::at(start);
        if !found.page.has_plain_blocks.get()
            && found.page.heap().config().reclaim == Reclaim::Epoch
        {
            return retired::retire_in_place(found, is_object);
        }
        found.free_now(is_object);
    }
}
