//! The bins, which are all that the fast paths touch.

use core::ptr::NonNull;

use crate::heap::base::block::{Block, Key};
use crate::heap::check::fault::Fault;
use crate::heap::meta::lane::{Bin, Lane};
use crate::os::arch::prefetch;

impl Lane {
    #[cfg_attr(tenure_optimized, inline(always))]
    pub(crate) unsafe fn pop(&self, bin: &Bin) -> Option<Block> {
        self.exclusive.touch();
        // SAFETY: a bin, and the blocks in it, are the holder's.
        let (block, key) = unsafe {
            (
                Block::new(NonNull::new(bin.head.get_settled())?),
                self.key(),
            )
        };
        let next = if key.is_on() {
            let next = (block.next(key)).unwrap_or_else(|| self.report_write_after_free(block));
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

    /// Puts a block of this lane's heap in its bin, if there is room.
    #[cfg_attr(tenure_optimized, inline(always))]
    pub(crate) unsafe fn try_push(&self, bin: &Bin, block: Block, key: Key) -> bool {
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
}
