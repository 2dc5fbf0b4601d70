//! Clearing and copying that leave untouched memory untouched.
//!
//! Reading a page that was never written takes no memory, but writing a zero to it does.

use core::mem::MaybeUninit;
use core::ptr::NonNull;

use crate::os::arch::freeze;
use crate::os::checker;

/// The smallest OS page.
const PIECE: usize = 4096;

/// A shorter range is likely to be resident, and is not worth a look.
pub(crate) const WORTH_A_LOOK: usize = 256 << 10;

/// Whether the words that hold these bytes are zero.
///
/// # Safety
///
/// Those words are readable.
unsafe fn is_zero(start: *const u8, bytes: usize) -> bool {
    // A checker would take the look for a use of uninitialized bytes.
    if checker::is_running() {
        return false;
    }
    let mut word = (start.map_addr(|start| start & !7)).cast::<MaybeUninit<usize>>();
    while word.addr() < start.addr() + bytes {
        // SAFETY: the word is aligned, and holds one of the bytes.
        if freeze(unsafe { word.read() }) != 0 {
            return false;
        }
        word = word.wrapping_add(1);
    }
    true
}

/// Visits the offset and length of each part of a range that lies in one OS page.
fn in_pieces(start: NonNull<u8>, bytes: usize, mut visit: impl FnMut(usize, usize)) {
    let mut offset = 0;
    while offset < bytes {
        let length = (PIECE - (start.addr().get() + offset) % PIECE).min(bytes - offset);
        visit(offset, length);
        offset += length;
    }
}

/// Makes a range read as zero.
///
/// # Safety
///
/// The range is in a block that is the caller's.
#[inline(never)]
pub(crate) unsafe fn clear(start: NonNull<u8>, bytes: usize) {
    // SAFETY: each piece is in the range, and a block consists of whole words.
    in_pieces(start, bytes, |offset, length| unsafe {
        if !is_zero(start.add(offset).as_ptr(), length) {
            start.add(offset).write_bytes(0, length);
        }
    });
}

/// Copies a range, except for the pages that are zero on both sides.
///
/// # Safety
///
/// The ranges are in blocks that are the caller's, and overlap only if the target is an OS page or more lower.
/// If `is_clear`, the target reads as zero.
#[inline(never)]
pub(crate) unsafe fn copy(from: NonNull<u8>, to: NonNull<u8>, bytes: usize, is_clear: bool) {
    // SAFETY: each piece is in both ranges, and a block consists of whole words.
    in_pieces(to, bytes, |offset, length| unsafe {
        let (from, to) = (from.add(offset).as_ptr(), to.add(offset).as_ptr());
        if !(is_zero(from, length) && (is_clear || is_zero(to, length))) {
            to.copy_from_nonoverlapping(from, length);
        }
    });
}
