//! Heaps under AddressSanitizer or memcheck.
//!
//! Every heap then has the layout of `Checks::Full`. The eyecatchers and the
//! poison become forbidden bytes, which the checker reports at the very access.
//! A block's link and header stay allowed, so the free lists work as ever.

use core::ops::Range;
use core::ptr;

use super::block::Block;
use super::config::Checks;
use super::guard::Guarded;
use super::page::{Kind, Page};
use crate::os::checker::{self, Event, span};

fn name(page: &Page) -> usize {
    ptr::from_ref(page).addr()
}

fn page_around(bytes: &Range<usize>) -> usize {
    Page::at(bytes.start).map_or(0, name)
}

#[cfg_attr(tenure_optimized, inline(always))]
pub(super) fn page_opened(page: &Page) {
    if checker::is_running() {
        checker::tell(Event::PageOpened { page: name(page) });
        checker::tell(Event::Allowed(span(page.start(), page.bytes())));
    }
}

#[cfg_attr(tenure_optimized, inline(always))]
pub(super) fn page_closing(page: &Page) {
    if checker::is_running() {
        checker::tell(Event::PageClosed { page: name(page) });
        checker::tell(Event::Forbidden(span(page.start(), page.bytes())));
    }
}

pub(super) fn allocated(bytes: Range<usize>) {
    let page = page_around(&bytes);
    checker::tell(Event::Allocated { page, bytes });
}

pub(super) fn freed(bytes: Range<usize>) {
    let page = page_around(&bytes);
    checker::tell(Event::Freed { page, bytes });
}

/// A user's memory is about to become a heap. It may lie in one of our blocks.
pub(super) fn adopting_area(address: usize) {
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
            page: name(page),
            start: guarded.user_start().addr().get(),
        });
    }
}

/// LeakSanitizer cannot follow a pointer to one of our blocks. So a block
/// counts as leaked if it is live at exit, and its heap has no handle.
#[cfg(tenure_asan)]
mod leaks {
    use crate::heap::record::{HEAPS, Stage};
    use crate::os::checker;

    crate::os::at_load!(among at_load);

    extern "C" fn at_load() {
        checker::before_leak_check(search);
    }

    extern "C" fn search() {
        for heap in HEAPS.iter().filter(|heap| heap.try_pin()) {
            // std may keep a buffer in a heap that served it, and retired blocks are not lost.
            let is_excused = heap.has_served_global() || heap.has_retired();
            let stats = heap.stats();
            if heap.stage() == Stage::Orphaned && stats.live_blocks > 0 && !is_excused {
                let (name, blocks) = (heap.config().name, stats.live_blocks);
                eprintln!("tenure: {blocks} block(s) outlived the heap {name:?}");
                checker::report_leak(stats.live_bytes);
            }
            // SAFETY: the filter above took this pin.
            unsafe { heap.unpin() };
        }
    }
}
