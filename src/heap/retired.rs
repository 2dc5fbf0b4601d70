//! Blocks that wait for a grace period, on one list that the epoch layer takes whole.
//!
//! A block of a `Reclaim::Epoch` heap ends in a link of its own, past its
//! user's bytes. Any other block gets a node from the library heap. Nothing is
//! kept per thread, so what a sleeping thread retired is never out of reach.

use core::alloc::Layout;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::config::Reclaim;
use super::error::AllocError;
use super::fault::Fault;
use super::found::Found;
use super::free::free_block;
use super::standard::LIBRARY;
use super::watch;
use crate::sync::{self, AtomicPtr, plain};

/// Tags a pointer to a [`Node`], as against one to a link inside a block.
const IN_NODE: usize = 1;
/// Ends a chain. A live block's link is null, so that a second free shows.
const END: *mut Link = ptr::without_provenance_mut(2);

#[repr(C)]
struct Link {
    next: *mut Link,
}

#[repr(C)]
struct Node {
    link: Link,
    start: NonNull<u8>,
}

#[repr(align(64))]
struct List {
    top: AtomicPtr<Link>,
    count: plain::AtomicUsize,
    bytes: plain::AtomicUsize,
}

sync::global! {
    static RETIRED: List = List {
        top: AtomicPtr::new(END),
        count: plain::AtomicUsize::new(0),
        bytes: plain::AtomicUsize::new(0),
    };
}

/// Marks a block of an epoch heap as live.
///
/// # Safety
///
/// `link` is the last word of a block that is the caller's.
pub(super) unsafe fn clear_link(link: NonNull<u8>) {
    // SAFETY: the caller vouches for the word.
    unsafe {
        link.cast().write(Link {
            next: ptr::null_mut(),
        })
    };
}

/// Frees a block of any heap after a grace period.
///
/// # Safety
///
/// `start` is a live block that is not an object. It is not freed or retired again.
pub(crate) unsafe fn retire(start: NonNull<u8>) -> Result<(), AllocError> {
    // SAFETY: the caller gives up a live block, and the library heap always has a handle.
    unsafe {
        let found = Found::at(start.as_ptr());
        if found.page.heap().config().reclaim == Reclaim::Epoch {
            free_block(start);
            return Ok(());
        }
        let node = LIBRARY.alloc(Layout::new::<Node>())?.cast();
        watch::freeing(start);
        node.write(Node {
            link: Link { next: END },
            start,
        });
        push(
            &found,
            node.as_ptr().cast::<Link>().map_addr(|node| node | IN_NODE),
            false,
        );
    }
    Ok(())
}

/// # Safety
///
/// The block is live, in an epoch heap, and is not freed again.
pub(super) unsafe fn retire_in_place(found: Found, is_object: bool) {
    // SAFETY: such a block ends in a link, which no reader looks at.
    unsafe {
        let link = found.block.start().add(found.page.room()).cast::<Link>();
        if !link.read().next.is_null() {
            Fault::DoubleFree.abort(Some(found.page.heap()), found.user_start().addr().get());
        }
        push(&found, link.as_ptr(), is_object);
    }
}

unsafe fn push(found: &Found, tagged: *mut Link, is_object: bool) {
    found.page.heap().note_retired(is_object);
    RETIRED.count.fetch_add(1, Relaxed);
    RETIRED.bytes.fetch_add(found.usable_size(), Relaxed);
    // ORDERING: Release pairs with the Acquire in `take`, which then sees the link, and that
    // the block was unlinked from wherever readers found it.
    let _ = RETIRED.top.fetch_update(Release, Relaxed, |next| {
        // SAFETY: the link is ours until the exchange succeeds.
        unsafe { untagged(tagged).write(Link { next }) };
        Some(tagged)
    });
}

fn untagged(link: *mut Link) -> *mut Link {
    link.map_addr(|link| link & !IN_NODE)
}

/// Takes every block that has been retired so far.
pub(crate) fn take() -> Retired {
    if RETIRED.top.load(Relaxed) == END {
        return Retired(END);
    }
    // ORDERING: Acquire pairs with the Release in `push`. No model can fail without it, because
    // the grace period's fence also comes between this and the first use of a link.
    Retired(RETIRED.top.swap(END, Acquire))
}

/// How many blocks are retired and not yet freed, and their bytes.
pub(crate) fn pending() -> (usize, usize) {
    (RETIRED.count.load(Relaxed), RETIRED.bytes.load(Relaxed))
}

/// A chain of retired blocks. Dropping it leaks them.
pub(crate) struct Retired(*mut Link);

// SAFETY: the chain is its owner's alone, and any thread may free a block.
unsafe impl Send for Retired {}

impl Retired {
    pub(crate) fn is_empty(&self) -> bool {
        self.0 == END
    }

    /// # Safety
    ///
    /// No reader can still reach any of the blocks.
    pub(crate) unsafe fn free_all(self) {
        let (mut tagged, mut count, mut bytes) = (self.0, 0, 0);
        while tagged != END {
            // SAFETY: the chain is ours, each block is counted as retired, and nobody reads it now.
            unsafe {
                let link = NonNull::new_unchecked(untagged(tagged));
                let is_in_node = tagged.addr() & IN_NODE != 0;
                tagged = link.read().next;
                let found = if is_in_node {
                    let start = link.cast::<Node>().read().start;
                    free_block(link.cast());
                    Found::at(start.as_ptr())
                } else {
                    Found::around(link.cast())
                };
                let heap = found.page.heap();
                (count, bytes) = (count + 1, bytes + found.usable_size());
                found.free_now(false);
                heap.note_reclaimed();
            }
        }
        RETIRED.count.fetch_sub(count, Relaxed);
        RETIRED.bytes.fetch_sub(bytes, Relaxed);
    }
}
