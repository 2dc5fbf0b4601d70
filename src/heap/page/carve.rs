//! Taking blocks from a leased page. They are *carved* from its slices only as they are needed.

use core::ptr::{self, NonNull};

use super::lease::Lease;
use crate::heap::base::block::Block;
use crate::heap::check::fault::Fault;
use crate::heap::meta::page::Kind;
use crate::os::checker;
use crate::space::SLICE;

/// A list is carved about this much at a time, so that memory is touched only as it is needed.
pub(crate) const CARVE_BYTES: usize = 4096;

/// A block that is no longer free.
pub(crate) struct Taken {
    pub(crate) block: Block,
    pub(crate) size: usize,
    pub(crate) history: History,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum History {
    /// It was on a free list.
    Listed,
    /// It comes straight from slices that read as zero.
    Zero,
    /// It comes straight from slices that were used before.
    Dirty,
}

impl Lease {
    /// Takes one block of a page that [has room](Self::has_room), leaving fresh memory untouched.
    pub(crate) fn take_one(&self) -> Taken {
        self.collect();
        // A checker finds a late use only until the block is reused.
        let prefers_fresh = checker::is_running() && self.carved.get() < self.capacity.get();
        let (block, history) = match NonNull::new(self.free.get()).filter(|_| !prefers_fresh) {
            Some(start) => {
                // SAFETY: the list is the holder's.
                let block = unsafe { Block::new(start) };
                let damaged = || Fault::WriteAfterFree.abort(Some(self.heap()), block.addr());
                self.free
                    .set(block.next(self.key()).unwrap_or_else(damaged));
                (block, History::Listed)
            }
            None if self.is_zero.get() => (self.carve(1), History::Zero),
            None => (self.carve(1), History::Dirty),
        };
        // Only a block of a size class is ever checked for a mark.
        if history != History::Zero && self.is(Kind::Small) {
            block.unmark();
        }
        self.used.add(1);
        Taken {
            block,
            size: self.block_size.get(),
            history,
        }
    }

    /// Takes the whole free list of a small page that has room, or else carves one. Returns its head and length.
    pub(crate) fn take_list(&self) -> (*mut u8, u16) {
        let (head, length) = match self.carved.get().wrapping_sub(self.used.get()) {
            0 => self.carve_list(),
            length => (self.free.get(), length),
        };
        self.free.set(ptr::null_mut());
        self.used.add(length);
        (head, length)
    }

    fn carve_list(&self) -> (*mut u8, u16) {
        let (size, key, carved) = (self.block_size.get(), self.key(), self.carved.get());
        // Memory that is resident already costs nothing to touch.
        let is_costly = self.is_zero.get() || carved == 0 && self.bytes() == SLICE;
        let bytes = if is_costly { CARVE_BYTES } else { SLICE };
        let length = ((bytes as u32 / size as u32).max(1) as u16).min(self.capacity.get() - carved);
        let first = self.carve(length);
        // SAFETY: each is one of the blocks just carved.
        let block_at = |index| unsafe { Block::new(first.start().add(index * size)) };
        let last = block_at(usize::from(length) - 1);
        // SAFETY: every block from the first to the last was just carved.
        unsafe { first.link_up_to(last, size, key) };
        // Pages start their first list at different blocks, or their busiest would share a cache set.
        let turn = match carved {
            0 => first.addr() / SLICE * 5 % usize::from(length),
            _ => 0,
        };
        last.link(first.start().as_ptr(), key);
        let end = turn.checked_sub(1).map_or(last, block_at);
        end.link(ptr::null_mut(), key);
        (block_at(turn).start().as_ptr(), length)
    }

    /// Returns the first of this many blocks, which the page has yet to carve.
    fn carve(&self, blocks: u16) -> Block {
        let first = self.block(self.carved.get().into());
        self.note_carved(blocks);
        // SAFETY: the uncarved blocks of a page are its holder's, and are not null.
        unsafe { Block::new(NonNull::new_unchecked(first)) }
    }
}
