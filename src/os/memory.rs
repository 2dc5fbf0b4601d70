//! Mapping, unmapping and purging.

use core::ops::Range;
use core::ptr::NonNull;

use super::checker::{self, Event, span};
use super::sys;
pub(crate) use super::sys::page_size;

const SMALLEST_PAGE: usize = 4096;

/// Maps zeroed memory for tables, of which only the parts in use become resident.
pub(crate) fn map_sparse(bytes: usize) -> Option<NonNull<u8>> {
    let start = sys::map(0, bytes)?;
    advise_huge_pages(start, bytes, false);
    Some(start)
}

/// Maps zeroed memory at a multiple of `align`. `bytes` is a multiple of the page size.
pub(crate) fn map_aligned(bytes: usize, align: usize) -> Option<NonNull<u8>> {
    let slack = align.saturating_sub(page_size());
    let mapping = sys::map(0, bytes.checked_add(slack)?)?;
    // Mappings grow downward, so keeping the top lets this one merge with the last.
    let front = ((mapping.addr().get() + slack) & !(align - 1)) - mapping.addr().get();
    // SAFETY: both ends are whole pages of the mapping just made.
    unsafe {
        unmap(mapping, front);
        unmap(mapping.add(front + bytes), slack - front);
        Some(mapping.add(front))
    }
}

/// Maps zeroed memory inside `window`, trying each multiple of `step` from the top.
pub(crate) fn map_within(window: Range<usize>, bytes: usize, step: usize) -> Option<NonNull<u8>> {
    let mut hint = window.end.checked_sub(bytes)? / step * step;
    while hint >= window.start {
        let start = sys::map(hint, bytes)?;
        if start.addr().get() == hint {
            return Some(start);
        }
        // SAFETY: this is the mapping just made.
        unsafe { unmap(start, bytes) };
        hint = hint.checked_sub(step)?;
    }
    None
}

/// Removes a mapping.
///
/// # Safety
///
/// The range is whole pages that this module mapped, and nothing uses them again.
pub(crate) unsafe fn unmap(start: NonNull<u8>, bytes: usize) {
    if bytes > 0 {
        checker::tell(Event::Allowed(span(start.as_ptr(), bytes)));
        // SAFETY: the caller gives the range up.
        unsafe { sys::unmap(start, bytes) };
    }
}

/// Returns pages to the system, and knows whether that zeroes them.
///
/// Some emulators and sandboxes report success and do nothing. A sandbox can start
/// at any time and on any thread, so each series of purges has a probe of its own.
#[derive(Clone, Copy)]
pub(crate) struct Purger {
    is_proven: bool,
}

impl Purger {
    /// Writes to a scratch page, purges it, and reads it back.
    pub(crate) fn probe() -> Self {
        let (unproven, bytes) = (Self { is_proven: false }, page_size());
        let Some(page) = sys::map(0, bytes) else {
            return unproven;
        };
        // SAFETY: the page was just mapped, and nobody else has seen it.
        unsafe {
            page.write_volatile(1);
            let _the_page_tells = unproven.purge(page, bytes);
            let is_proven = page.read_volatile() == 0;
            unmap(page, bytes);
            Self { is_proven }
        }
    }

    /// Returns whether the pages now read as zero.
    ///
    /// # Safety
    ///
    /// The range is whole pages that this module mapped, whose contents nobody needs.
    #[must_use]
    pub(crate) unsafe fn purge(self, start: NonNull<u8>, bytes: usize) -> bool {
        // SAFETY: the caller's conditions are the same.
        (unsafe { sys::purge(start, bytes) }) && self.is_proven
    }
}

/// Asks for, or declines, transparent huge pages. The system may ignore it.
pub(crate) fn advise_huge_pages(start: NonNull<u8>, bytes: usize, wanted: bool) {
    // Beside larger pages they are 32 MiB or more, which is too coarse.
    let wanted = wanted && page_size() == SMALLEST_PAGE;
    sys::advise_huge_pages(start, bytes, wanted);
}

/// Makes a range resident by writing a zero to each of its pages.
///
/// # Safety
///
/// The range is writable, and nobody needs its contents.
pub(crate) unsafe fn prefault(start: NonNull<u8>, bytes: usize) {
    checker::tell(Event::Allowed(span(start.as_ptr(), bytes)));
    for offset in (0..bytes).step_by(SMALLEST_PAGE) {
        // SAFETY: the offset is inside the caller's range.
        unsafe { start.add(offset).write_volatile(0) };
    }
}
