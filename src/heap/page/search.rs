//! Finding a page that has a free block.

use super::lease::{self, Lease};
use super::open;
use crate::heap::base::error::AllocError;
use crate::heap::base::size_class::SizeClass;
use crate::heap::meta::heap::HeapCore;
use crate::heap::meta::page::{Kind, PAGES};

/// Leases a page of this class that has room. If none has, opens one for a user of this many blocks.
pub(crate) fn lease(
    heap: &'static HeapCore,
    class: SizeClass,
    blocks: usize,
) -> Result<Lease, AllocError> {
    match listed(heap, class) {
        Some(lease) => Ok(lease),
        None => open::small(heap, class, blocks),
    }
}

fn listed(heap: &HeapCore, class: SizeClass) -> Option<Lease> {
    let stack = &heap.pages.listed[class.index()];
    let if_useful = |lease: Lease| {
        // Since the look at the stack, the record may have gone to another of the heap's pages.
        if lease.is(Kind::Small) && lease.class() == class && lease.has_room() {
            return Some(lease);
        }
        lease.give_up();
        None
    };
    loop {
        // The page stays on top, which saves a short lease a pop and a push.
        let top = stack.peek(&PAGES)?;
        let state = top.glance();
        let found = (state.live() < top.capacity.get()).then(|| Lease::try_new(top));
        let found = match found.flatten().and_then(if_useful) {
            None => lease::delist(stack.pop(&PAGES)?).and_then(if_useful),
            found => found,
        };
        if found.is_some() {
            return found;
        }
    }
}
