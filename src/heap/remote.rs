//! A page's remote list holds blocks freed from outside the page's lane.
//!
//! # Invariants
//!
//! - Any thread or handler may push, and no push waits for another.
//! - The push that finds the list empty must post the page to its lane's inbox.
//! - Only the lane's holder takes, only from a page that it found in the inbox,
//!   and it takes the whole list at once.
//! - A block counts as used until it is taken, so its page stays open until it is posted.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::block::{Block, Key};
use super::class::MIN_ALIGN;
use crate::sync::heap::AtomicU64;

/// Four fields of 16 bits: the places of the head and the tail, in units of 16
/// bytes from the page's first block; the blocks; and the objects among them.
#[derive(Clone, Copy)]
pub(super) struct Remote(u64);

impl Remote {
    fn field(self, index: u32) -> usize {
        usize::from((self.0 >> (16 * index)) as u16)
    }

    pub(super) fn head(self, first: *mut u8) -> *mut u8 {
        match self.blocks() {
            0 => core::ptr::null_mut(),
            _ => first.wrapping_add(self.field(0) * MIN_ALIGN),
        }
    }

    pub(super) fn tail(self, first: *mut u8) -> *mut u8 {
        first.wrapping_add(self.field(1) * MIN_ALIGN)
    }

    pub(super) fn blocks(self) -> usize {
        self.field(2)
    }

    pub(super) fn objects(self) -> usize {
        self.field(3)
    }

    #[inline]
    fn pushing(self, place: u64, is_object: bool) -> u64 {
        let rest = if self.0 == 0 {
            place << 16
        } else {
            self.0 & !0xFFFF
        };
        (rest | place) + (1 << 32) + (u64::from(is_object) << 48)
    }
}

pub(super) struct RemoteList(AtomicU64);

impl RemoteList {
    pub(super) fn reset(&self) {
        self.0.store(0, Relaxed);
    }

    /// Adds a block of the page that starts at `first`. Returns whether the
    /// caller must post the page. If not, the page may already be gone.
    #[inline]
    #[must_use]
    pub(super) fn push(&self, first: *mut u8, block: Block, key: Key, is_object: bool) -> bool {
        let place = ((block.addr() - first.addr()) / MIN_ALIGN) as u64;
        // ORDERING: Release pairs with the Acquire in `take`, which then sees the link and all
        // that was done to the block. Acquire pairs with the Release in `take`: the holder has
        // read `next_posted` before a new poster writes it.
        let before = self.0.fetch_update(AcqRel, Relaxed, |list| {
            block.link(Remote(list).head(first), key);
            Some(Remote(list).pushing(place, is_object))
        });
        before == Ok(0)
    }

    pub(super) fn take(&self) -> Remote {
        // ORDERING: both halves pair with `push`.
        Remote(self.0.swap(0, AcqRel))
    }

    /// The list as it is. The lane's holder may walk it, for pushes only add to the front.
    pub(super) fn peek(&self) -> Remote {
        // ORDERING: Acquire pairs with the Release in `push`. Only the checks follow the links.
        Remote(self.0.load(Acquire))
    }

    /// The word itself, in which a bump page counts its frees.
    pub(super) fn as_count(&self) -> &AtomicU64 {
        &self.0
    }
}
