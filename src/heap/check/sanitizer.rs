//! Heaps under AddressSanitizer or memcheck.
//!
//! Every heap then has the layout of `Checks::Full`. The eyecatchers and the
//! poison become forbidden bytes, which the checker reports at the very access.
//! A block's link and header stay allowed, so the free lists work as ever.

use core::ops::Range;
use core::ptr;

use crate::heap::meta::page::Page;
use crate::os::checker::{self, Event, span};

pub(super) fn name(page: &Page) -> usize {
    ptr::from_ref(page).addr()
}

fn page_around(bytes: &Range<usize>) -> usize {
    Page::at(bytes.start).map_or(0, name)
}

#[cfg_attr(tenure_optimized, inline(always))]
pub(crate) fn page_opened(page: &Page) {
    if checker::is_running() {
        checker::tell(Event::PageOpened { page: name(page) });
        checker::tell(Event::Allowed(span(page.start(), page.bytes())));
    }
}

#[cfg_attr(tenure_optimized, inline(always))]
pub(crate) fn page_closing(page: &Page) {
    if checker::is_running() {
        checker::tell(Event::PageClosed { page: name(page) });
        checker::tell(Event::Forbidden(span(page.start(), page.bytes())));
    }
}

pub(crate) fn allocated(bytes: Range<usize>) {
    let page = page_around(&bytes);
    checker::tell(Event::Allocated { page, bytes });
}

pub(crate) fn freed(bytes: Range<usize>) {
    let page = page_around(&bytes);
    checker::tell(Event::Freed { page, bytes });
}
