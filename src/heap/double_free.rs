//! Whether a small block that bears a free block's mark really is free.
//!
//! The mark alone proves nothing. Marks stay in memory when a page closes, so a correct program
//! can copy one out of uninitialized bytes, and back to the address for which it is right.
//! The proof is that the block is on a free list: its bin, its page's list, or its page's remote list.
//!
//! Only a lane's holder may follow those, and a free never waits for a lane. So a free that cannot
//! get the lane goes ahead, and names its block as the page's *suspect*. The holder that takes
//! the block back then looks whether it is listed twice.

use core::iter;
use core::ptr::{self, NonNull};

use super::block::{Block, Key};
use super::fault::Fault;
use super::hold::Hold;
use super::page::Page;
use super::remote::Remote;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Live,
    Free,
    /// The lane is in use, and the block is now its page's suspect.
    Unknown,
}

/// Looks for a marked block on the free lists of its small page.
#[cold]
#[inline(never)]
pub(super) fn judge(page: &'static Page, block: Block) -> Verdict {
    let (lane, start) = (page.lane(), block.start().as_ptr());
    // Anyone may read where the lists begin, and none of them begins at a live block.
    let heads = [
        lane.bin(page.class()).head.get(),
        page.free.get(),
        page.remote.peek().head(page.first.get()),
    ];
    if heads.contains(&start) {
        return Verdict::Free;
    }
    let Some(_hold) = Hold::of(lane).or_else(|| Hold::take(lane)) else {
        page.suspect.set(start);
        return Verdict::Unknown;
    };
    // SAFETY: we hold the lane.
    match unsafe { times_listed(page, page.remote.peek(), start) } {
        0 => Verdict::Live,
        _ => Verdict::Free,
    }
}

/// Aborts if the page's suspect is listed twice, and otherwise forgets it.
///
/// # Safety
///
/// The caller holds the small page's lane, and has just taken `remote` from the page.
#[cold]
#[inline(never)]
pub(super) unsafe fn judge_suspect(page: &Page, remote: Remote) {
    let suspect = page.suspect.get();
    page.suspect.set(ptr::null_mut());
    // SAFETY: the caller's conditions are the same.
    if unsafe { times_listed(page, remote, suspect) } > 1 {
        Fault::DoubleFree.abort(Some(page.heap()), suspect.addr());
    }
}

/// # Safety
///
/// The caller holds the small page's lane, and `remote` is or was the page's remote list.
unsafe fn times_listed(page: &Page, remote: Remote, start: *mut u8) -> usize {
    let (lane, class) = (page.lane(), page.class());
    let bin = lane.bin(class);
    let lists = [
        (
            bin.head.get(),
            (class.cache_limit() - bin.room.get()) as usize,
        ),
        (
            page.free.get(),
            page.carved.get().saturating_sub(page.used.get()) as usize,
        ),
        (remote.head(page.first.get()), remote.blocks()),
    ];
    let mut times = 0;
    for (head, length) in lists {
        // A double free can close a list into a ring, so its length ends the walk.
        // SAFETY: the holder may follow each of these lists.
        for block in unsafe { follow(head, lane.key()) }.take(length) {
            times += usize::from(block.start().as_ptr() == start);
        }
    }
    times
}

/// The blocks of a free list, as far as its links are intact.
///
/// # Safety
///
/// The list is the caller's for as long as it uses the result.
unsafe fn follow(head: *mut u8, key: Key) -> impl Iterator<Item = Block> {
    // SAFETY: the head, and each link that its mark vouches for, is null or a block of the list.
    let block_at = |start| NonNull::new(start).map(|start| unsafe { Block::new(start) });
    iter::successors(block_at(head), move |block| block_at(block.next(key)?))
}
