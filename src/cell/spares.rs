//! The blocks of released records, which a thread keeps for its next stores.
//!
//! A hot writer releases a stride of records at once, which is more than the heap's own cache
//! holds. Only normal code comes here, so a handler never finds the list half changed.

use core::alloc::Layout;
use core::cell::Cell;
use core::ptr::NonNull;

use crate::epoch::STRIDE;
use crate::heap::{self, AllocError};

/// Fits a record of any `T`.
pub(super) const LAYOUT: Layout = Layout::new::<[usize; 6]>();

type Link = Option<NonNull<u8>>;

struct Spares {
    first: Cell<Link>,
    count: Cell<usize>,
}

impl Spares {
    #[inline]
    fn pop(&self) -> Link {
        let block = self.first.get()?;
        // SAFETY: a block on the list is ours, and starts with its link.
        self.first.set(unsafe { block.cast::<Link>().read() });
        self.count.set(self.count.get() - 1);
        Some(block)
    }
}

impl Drop for Spares {
    fn drop(&mut self) {
        while let Some(block) = self.pop() {
            // SAFETY: the block is live, and is off the list.
            unsafe { heap::free_block(block) };
        }
    }
}

std::thread_local! {
    static SPARES: Spares = const {
        Spares {
            first: Cell::new(None),
            count: Cell::new(0),
        }
    };
}

/// A block of the library heap, with [`LAYOUT`].
#[inline]
pub(super) fn take() -> Result<NonNull<u8>, AllocError> {
    #[inline(never)]
    fn allocate() -> Result<NonNull<u8>, AllocError> {
        // SAFETY: the library heap always has a handle.
        unsafe { heap::library().core().alloc(LAYOUT) }
    }
    (SPARES.try_with(Spares::pop).ok().flatten()).map_or_else(allocate, Ok)
}

/// # Safety
///
/// `block` came from [`take`], and is not used again.
#[inline]
pub(super) unsafe fn give(block: NonNull<u8>) {
    #[inline(never)]
    unsafe fn free(block: NonNull<u8>) {
        // SAFETY: the caller's promise.
        unsafe { heap::free_block(block) };
    }
    // A model keeps none, so that a reader who comes too late finds the record poisoned.
    let keep = |spares: &Spares| {
        let has_room = !cfg!(tenure_model) && spares.count.get() < STRIDE;
        if has_room {
            // SAFETY: the block is ours, and has the room and the alignment for a link.
            unsafe { block.cast().write(spares.first.replace(Some(block))) };
            spares.count.set(spares.count.get() + 1);
        }
        has_room
    };
    if SPARES.try_with(keep) != Ok(true) {
        // SAFETY: the caller's promise.
        unsafe { free(block) };
    }
}
