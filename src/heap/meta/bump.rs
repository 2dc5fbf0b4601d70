//! What an arena keeps in its heap's record. `bump` works on it.

use core::sync::atomic::Ordering::Relaxed;

use crate::sync::plain::AtomicUsize;
use crate::sync::relaxed::{Address, Flag, Word};

#[repr(C)]
pub(crate) struct Bump {
    /// The chunks that counted blocks and slots come from.
    pub(crate) for_blocks: Address,
    pub(crate) for_slots: Address,
    pub(crate) is_busy: Flag,
    /// Counted blocks made, less those freed inside `eval`.
    pub(crate) blocks: Word,
    pub(crate) bytes: Word,
    /// The list of chunks, and its length.
    pub(crate) first: Address,
    pub(crate) chunks: Word,
    pub(crate) blocks_freed_afar: AtomicUsize,
    pub(crate) bytes_freed_afar: AtomicUsize,
    pub(crate) escaped_pages: AtomicUsize,
}

impl Bump {
    pub(crate) const fn new() -> Self {
        Self {
            for_blocks: Address::zero(),
            for_slots: Address::zero(),
            is_busy: Flag::zero(),
            blocks: Word::zero(),
            bytes: Word::zero(),
            first: Address::zero(),
            chunks: Word::zero(),
            blocks_freed_afar: AtomicUsize::new(0),
            bytes_freed_afar: AtomicUsize::new(0),
            escaped_pages: AtomicUsize::new(0),
        }
    }

    /// The live counted blocks, and their bytes. Both are zero in a heap that is no arena.
    pub(crate) fn live(&self) -> (isize, isize) {
        let blocks = self
            .blocks
            .get()
            .wrapping_sub(self.blocks_freed_afar.load(Relaxed));
        (
            blocks as isize,
            self.bytes
                .get()
                .wrapping_sub(self.bytes_freed_afar.load(Relaxed)) as isize,
        )
    }
}
