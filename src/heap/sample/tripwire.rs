//! Keeps the frees in a sample's slice off the fast path, at no cost to the others.
//!
//! A fast free needs the slice's tag in the page map to be that of a bin. While the slice has
//! samples, the tag is their count under a class that does not exist.

use crate::heap::base::size_class::CLASSES;
use crate::heap::meta::lane::{BinId, CLASS_BITS};
use crate::heap::meta::page::{Kind, Page};
use crate::space::map;

const ONE: u32 = 1 << CLASS_BITS;
const NO_CLASS: u32 = ONE - 1;
const _: () = assert!(CLASSES as u32 <= NO_CLASS);

/// No free is fast in any other page.
fn entry(page: &Page, address: usize) -> Option<&'static map::Entry> {
    map::entry(address).filter(|_| page.is(Kind::Small) && page.has_plain_blocks.get())
}

/// Whoever frees the block got it from the caller, and so sees this tag or a later one.
pub(super) fn set(page: &Page, address: usize) {
    if let Some(entry) = entry(page, address) {
        entry.bin.update_tag(|tag| match tag % ONE {
            NO_CLASS => tag.wrapping_add(ONE),
            _ => ONE | NO_CLASS,
        });
    }
}

/// The block is still live.
pub(super) fn clear(page: &Page, address: usize) {
    if let Some(entry) = entry(page, address) {
        let usual = BinId::tag_of(page.heap(), page.class());
        entry.bin.update_tag(|tag| match tag / ONE {
            1 => usual,
            _ => tag.wrapping_sub(ONE),
        });
    }
}
