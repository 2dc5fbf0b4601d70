//! How a freed block gets back to its lane, when no fast path takes it there.

use super::block::Block;
use super::hold::Hold;
use super::lane::Lane;
use super::page::{Kind, Page};
use super::thread::can_take_lanes;
use crate::os::checker;

/// When the pages posted to a lane pass this many bytes, its thread is taken to be asleep.
const BACKLOG_BYTES: usize = if cfg!(tenure_loom_heap) {
    256 << 10
} else {
    16 << 20
};

/// A posted large page is wholly free, where a small one may have one free block. So it counts for more.
const LARGE_WEIGHT: usize = 4;

/// Returns a block of a small or large page to its lane, directly or through the remote list.
///
/// # Safety
///
/// The block is a live one of this page, and is not used again.
#[cfg_attr(tenure_optimized, inline(always))]
pub(super) unsafe fn send_home(
    page: &'static Page,
    block: Block,
    is_guarded: bool,
    is_object: bool,
) {
    let lane = page.lane();
    match Hold::of(lane) {
        // SAFETY: the caller gives the block up.
        Some(hold) => unsafe { put_back(hold, page, block, is_guarded, is_object) },
        None if page
            .remote
            .push(page.first.get(), block, lane.key(), is_object) =>
        {
            post(lane, page)
        }
        None => {}
    }
}

#[inline(never)]
unsafe fn put_back(
    hold: Hold,
    page: &'static Page,
    block: Block,
    is_guarded: bool,
    is_object: bool,
) {
    let lane = hold.lane;
    lane.objects.sub(is_object.into());
    // A guarded block stays cached for a while, so that a write to it can still be found.
    let caches = page.kind() == Kind::Small && (hold.is_bound() || is_guarded);
    // A checker finds a late use only until the block is reused, which a bin does at once.
    let caches = caches && !checker::is_running();
    // SAFETY: we hold the block's lane.
    unsafe {
        if caches && lane.try_push(lane.bin(page.class()), block, lane.key()) {
            lane.may_have_cached.set(true);
        } else {
            lane.put_in_page(page, block);
        }
    }
}

/// Hands a page whose remote list we began to its lane.
#[inline(never)]
fn post(lane: &'static Lane, page: &'static Page) {
    let bytes = match page.kind() {
        Kind::Large => page.bytes() * LARGE_WEIGHT,
        _ => page.bytes(),
    };
    let backlog = lane.add_backlog(bytes);
    if lane.post(page) {
        // SAFETY: posting to an idle lane left us holding it.
        unsafe { lane.release() };
    } else if (backlog + bytes) / BACKLOG_BYTES != backlog / BACKLOG_BYTES && can_take_lanes() {
        // Releasing the lane drains it, and leaves it to the threads that free.
        drop(Hold::take(lane));
    }
}
