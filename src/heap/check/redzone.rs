//! `Checks::Full`: eyecatchers around each block, and poison in freed ones.
//!
//! ```text
//! | link, mark | size, offset | eyecatcher | the user's bytes | eyecatcher |
//! 0            16             32           offset
//! ```
//!
//! # Invariants
//!
//! - Only the holder of a page's lease writes the header and the eyecatchers, so a holder
//!   may check them while other threads use or free the block.
//! - Every carved block has them, even before its first use.

use core::ops::Range;
use core::ptr::NonNull;
use core::slice;

use super::fault::Fault;
use super::sanitizer;
use crate::heap::base::block::Block;
use crate::heap::base::options::Checks;
use crate::heap::meta::page::{Kind, Page};
use crate::os::checker::{self, Event, RED_ZONE, span};

const HEADER: Range<usize> = 16..32;
const LEAST_OFFSET: usize = HEADER.end + RED_ZONE;
const LEAST_REAR: usize = RED_ZONE;
/// An eyecatcher fills the gap beside the user's bytes, up to this many.
const LONGEST_EYECATCHER: usize = 256;

const EYECATCHER: u8 = 0xEC;
const POISON: u8 = 0xDD;

fn offset_for(align: usize) -> usize {
    if align <= 16 {
        LEAST_OFFSET
    } else {
        align.max(64)
    }
}

/// The bytes that a block needs beside the user's.
pub(crate) fn overhead(align: usize) -> usize {
    offset_for(align) + LEAST_REAR
}

/// A block with a sound header.
#[derive(Clone, Copy)]
pub(crate) struct Guarded {
    block: Block,
    /// The bytes of the block that these checks may use.
    room: usize,
    offset: usize,
    size: usize,
}

impl Guarded {
    /// Writes the header and the eyecatchers.
    ///
    /// # Safety
    ///
    /// The block has `room` bytes, which is at least `size` plus the [`overhead`].
    pub(crate) unsafe fn dress(block: Block, room: usize, size: usize, align: usize) -> Self {
        let offset = offset_for(align);
        let guarded = Self {
            block,
            room,
            offset,
            size,
        };
        // SAFETY: the header lies in the block.
        unsafe {
            block
                .start()
                .add(HEADER.start)
                .cast()
                .write([size, offset ^ seal(block, size)])
        };
        if checker::is_running() {
            checker::tell(Event::Forbidden(guarded.addresses(HEADER.end..room)));
        } else {
            guarded.fill(guarded.front(), EYECATCHER);
            guarded.fill(guarded.rear(), EYECATCHER);
        }
        guarded
    }

    /// Gives a newly dressed block to its user.
    pub(crate) fn hand_out(self) -> NonNull<u8> {
        if checker::is_running() {
            // A block that has never been free has no link yet, and the check for a double free reads it.
            self.fill(0..HEADER.start, 0);
            sanitizer::allocated(self.addresses(self.contents()));
        }
        self.user_start()
    }

    /// Reads the header, if it is sound.
    ///
    /// # Safety
    ///
    /// The block has `room` bytes, and was dressed.
    unsafe fn read(block: Block, room: usize) -> Option<Self> {
        // SAFETY: the header lies in the block.
        let [size, sealed] = unsafe { block.start().add(HEADER.start).cast::<[usize; 2]>().read() };
        let offset = sealed ^ seal(block, size);
        let fits = size.saturating_add(offset).saturating_add(LEAST_REAR) <= room;
        (fits && offset >= LEAST_OFFSET).then_some(Self {
            block,
            room,
            offset,
            size,
        })
    }

    /// Reads the header, and checks both eyecatchers.
    ///
    /// # Safety
    ///
    /// As for [`Self::read`].
    pub(crate) unsafe fn check(block: Block, room: usize) -> Result<Self, Fault> {
        // SAFETY: the caller's conditions are the same.
        let guarded = unsafe { Self::read(block, room) }
            .filter(|guarded| guarded.is_filled(guarded.front(), EYECATCHER))
            .ok_or(Fault::Underrun)?;
        match guarded.is_filled(guarded.rear(), EYECATCHER) {
            true => Ok(guarded),
            false => Err(Fault::Overrun),
        }
    }

    /// Checks that nothing has written to a free block. An error has the address that the user knew.
    ///
    /// # Safety
    ///
    /// As for [`Self::check`].
    pub(crate) unsafe fn check_free(block: Block, room: usize) -> Result<(), (Fault, usize)> {
        // SAFETY: the caller's conditions are the same.
        unsafe {
            match Self::check(block, room) {
                Ok(guarded) if guarded.is_filled(guarded.contents(), POISON) => Ok(()),
                _ => Err((Fault::WriteAfterFree, likely_user_address(block, room))),
            }
        }
    }

    pub(crate) fn poison(self) {
        match checker::is_running() {
            true => sanitizer::freed(self.addresses(self.contents())),
            false => self.fill(self.contents(), POISON),
        }
    }

    pub(crate) fn user_start(self) -> NonNull<u8> {
        // SAFETY: the offset is inside the block.
        unsafe { self.block.start().add(self.offset) }
    }

    pub(crate) fn size(self) -> usize {
        self.size
    }

    fn front(self) -> Range<usize> {
        self.offset
            .saturating_sub(LONGEST_EYECATCHER)
            .max(HEADER.end)..self.offset
    }

    fn contents(self) -> Range<usize> {
        self.offset..self.offset + self.size
    }

    fn rear(self) -> Range<usize> {
        let start = self.contents().end;
        start..self.room.min(start + LONGEST_EYECATCHER)
    }

    fn addresses(self, part: Range<usize>) -> Range<usize> {
        span(
            self.block.start().as_ptr().wrapping_add(part.start),
            part.len(),
        )
    }

    fn fill(self, part: Range<usize>, byte: u8) {
        // SAFETY: each part lies within `room`.
        unsafe {
            self.block
                .start()
                .add(part.start)
                .write_bytes(byte, part.len())
        };
    }

    fn is_filled(self, part: Range<usize>, byte: u8) -> bool {
        // A checker has already reported any write.
        if checker::is_running() {
            return true;
        }
        // SAFETY: each part lies within `room`, and `fill` initialized it.
        let bytes = unsafe {
            slice::from_raw_parts(self.block.start().add(part.start).as_ptr(), part.len())
        };
        // Each byte equals the next, which is one `memcmp`.
        bytes
            .split_first()
            .is_none_or(|(&first, rest)| first == byte && bytes.starts_with(rest))
    }
}

/// Where the user's bytes start, for reports. Without a sound header it assumes ordinary alignment.
///
/// # Safety
///
/// As for [`Guarded::check`].
pub(crate) unsafe fn likely_user_address(block: Block, room: usize) -> usize {
    // SAFETY: the caller's conditions are the same.
    block.addr()
        + unsafe { Guarded::read(block, room) }.map_or(LEAST_OFFSET, |guarded| guarded.offset)
}

fn seal(block: Block, size: usize) -> usize {
    (block.addr() ^ size).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

/// A user's memory is about to become a heap. It may lie in one of our blocks.
pub(crate) fn adopting_area(address: usize) {
    let is_guarded =
        |page: &&Page| page.kind() != Kind::Bump && page.heap().config().checks == Checks::Full;
    let outer = Page::holding(address).filter(|page| checker::is_running() && is_guarded(page));
    let Some((page, start)) = outer.and_then(|page| Some((page, page.block_around(address)?)))
    else {
        return;
    };
    // SAFETY: the area's block is live, and so is dressed.
    if let Ok(guarded) = unsafe { Guarded::check(Block::new(start), page.room()) } {
        checker::tell(Event::Subdivided {
            page: sanitizer::name(page),
            start: guarded.user_start().addr().get(),
        });
    }
}
