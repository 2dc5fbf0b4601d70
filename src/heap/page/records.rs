//! Where a heap gets the records of its pages, and when they go.

use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Relaxed};

use super::lease::{self, Lease};
use crate::heap::base::error::{AllocCause, AllocError};
use crate::heap::base::size_class::SizeClass;
use crate::heap::meta::heap::HeapCore;
use crate::heap::meta::page::{Kind, PAGES, Page};
use crate::heap::meta::page_state::PageState;
use crate::heap::sample;
use crate::scope::Scope;
use crate::space::slab::Stack;
use crate::sync::heap::{note_read, note_write};
use crate::sync::relaxed::raw;

/// A vacant record of the heap, which is the caller's.
#[inline]
pub(super) fn take(heap: &'static HeapCore) -> Result<&'static Page, AllocError> {
    if let Some(page) = heap.pages.spare.pop(&PAGES) {
        return Ok(page);
    }
    if heap.config().is_sealed() && !Scope::current().is_normal() {
        let page = scavenge(heap).or_else(|| Some(add(heap, PAGES.take_mapped()?)));
        return Ok(page.ok_or(AllocCause::Busy)?);
    }
    Ok(add(heap, PAGES.take().ok_or(AllocCause::OutOfMemory)?))
}

/// Gives a heap this many spare records.
pub(crate) fn reserve(heap: &'static HeapCore, records: usize) -> Result<(), AllocError> {
    for _ in 0..records {
        let page = PAGES.take().ok_or(AllocCause::OutOfMemory)?;
        heap.pages.spare.push(add(heap, page));
    }
    Ok(())
}

fn add(heap: &'static HeapCore, page: &'static Page) -> &'static Page {
    page.heap.set(Some(heap));
    page.state
        .store(PageState::LEASED | PageState::CLOSED, Relaxed);
    // ORDERING: Release pairs with the Acquire in `PageSet::records`, and in the next addition.
    let _ = heap.pages.newest.fetch_update(AcqRel, Relaxed, |newest| {
        note_write(&page.sibling);
        // SAFETY: records are never unmapped.
        page.sibling.set(unsafe { newest.as_ref() });
        Some(raw(Some(page)))
    });
    page
}

/// Finds the record of a page that closed while it was listed.
#[cold]
fn scavenge(heap: &'static HeapCore) -> Option<&'static Page> {
    SizeClass::all().find_map(|class| {
        let popped = Stack::new();
        while let Some(page) = heap.pages.listed[class.index()].pop(&PAGES) {
            popped.push(page);
        }
        while let Some(page) = popped.pop(&PAGES) {
            if let Some(lease) = lease::delist(page) {
                lease.give_up();
            }
        }
        heap.pages.spare.pop(&PAGES)
    })
}

/// Closes every page, live blocks and all.
///
/// # Safety
///
/// Nothing uses a block or a page of the heap again, and the caller has a pin.
pub(crate) unsafe fn discard_all(heap: &'static HeapCore) {
    sample::destroying(heap);
    let open = heap
        .pages
        .records()
        .inspect(|page| note_read(*page))
        .filter(|page| !page.is(Kind::Vacant));
    // SAFETY: whoever had the lease has given it up with everything else.
    let closed = open.map(|page| unsafe { Lease::resume(page).discard() });
    heap.refs.drop_pins(closed.count());
}

/// Gives up every record of a heap that is ending.
pub(crate) fn release_all(heap: &HeapCore) {
    let pages = &heap.pages;
    for page in pages.records() {
        page.heap.set(None);
        PAGES.give_back(page);
    }
    pages.newest.store(ptr::null_mut(), Relaxed);
    pages.spare.clear();
    for class in SizeClass::each_in(pages.classes.load(Relaxed)) {
        pages.listed[class.index()].clear();
    }
    pages.classes.store(0, Relaxed);
}
