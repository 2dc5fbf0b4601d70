//! What a lane does when a bin is empty or full: it turns to pages.
//!
//! A lane caches and leases only in the classes that are *hot* for it. In the others each call goes
//! to the heap's shared pages, so a thread that allocates little keeps nothing.

use super::allowance;
use crate::heap::base::block::Block;
use crate::heap::base::error::AllocError;
use crate::heap::base::options::Checks;
use crate::heap::base::size_class::SizeClass;
use crate::heap::meta::lane::{BinId, Lane};
use crate::heap::meta::page::Page;
use crate::heap::meta::page_state::PageState;
use crate::heap::page::carve::{CARVE_BYTES, History, Taken};
use crate::heap::page::lease::{self, Lease};
use crate::heap::page::search;

/// A class is hot after this many misses. Every class is, once the lane's count is at its maximum.
const HOT_AFTER: u8 = if cfg!(tenure_loom_heap) { 1 } else { 32 };

/// A free leases no page for a lane that keeps this much, or a quarter of the allowance.
const MOST_FOR_FREES: usize = 8 << 20;

/// Takes a block of a class. If the lease that it came under is not the lane's to keep,
/// the caller gives that up once it has dressed the block.
pub(crate) unsafe fn take(
    lane: &'static Lane,
    class: SizeClass,
) -> Result<(Taken, Option<Lease>), AllocError> {
    // SAFETY: the caller holds the lane.
    let pop = || unsafe { lane.pop(lane.bin(class)) };
    let listed = |block| Taken {
        block,
        size: class.size(),
        history: History::Listed,
    };
    if let Some(block) = pop() {
        return Ok((listed(block), None));
    }
    let (queue, may_cache) = (
        lane.queue(class),
        lane.heap().config().checks != Checks::Full,
    );
    let is_hot = note_miss(lane, class);
    if is_hot && may_cache {
        grow_cache(lane, class);
    }
    loop {
        let lease = match queue.ring.first() {
            // SAFETY: the ring keeps the lane's leases.
            Some(page) => unsafe { Lease::resume(page) },
            None => {
                let lease = search::lease(lane.heap(), class, expected_use(lane, class))?;
                if !is_hot || !allowance::try_spend(lane, lease.bytes()) {
                    queue.base.add(1);
                    return Ok((lease.take_one(), Some(lease)));
                }
                keep(lane, lease);
                continue;
            }
        };
        if !lease.has_room() {
            give_up(lane, lease);
            continue;
        }
        lease.collect();
        if !may_cache || class.size() >= CARVE_BYTES && lease.free.get().is_null() {
            queue.base.add(1);
            return Ok((lease.take_one(), None));
        }
        let (head, length) = lease.take_list();
        lane.bin(class).head.set(head);
        lane.bin(class).room.sub(length.into());
        queue.base.add(length as isize);
        if let Some(block) = pop() {
            return Ok((listed(block), None));
        }
    }
}

/// Frees a block of a small page of the lane's heap.
#[inline]
pub(crate) unsafe fn put(lane: &'static Lane, page: &'static Page, block: Block) {
    let class = page.class();
    begin_class(lane, class);
    // SAFETY: the caller holds the lane, and gives the block up.
    unsafe {
        if lane.try_push(lane.bin(class), block, lane.key()) {
            return;
        }
        lane.queue(class).base.sub(1);
        if !page.is_held_by(lane) && !try_lease_for_free(lane, page) {
            return put_unheld(page, block);
        }
        let lease = Lease::resume(page);
        lease.put(block);
        // With no bin to keep a page open, a write to its freed blocks would go unseen.
        let is_watched = || {
            lane.heap().config().checks == Checks::Full
                && lane.queue(class).ring.iter().nth(1).is_none()
        };
        if lease.used.get() <= lease.glance().freed() && !is_watched() {
            give_up(lane, lease);
        }
    }
}

/// Frees a block to a page that the caller does not lease. It holds a lane, which pins the heap.
#[inline]
pub(super) unsafe fn put_unheld(page: &'static Page, block: Block) {
    // SAFETY: the caller gives the block up, and the last free may close the page.
    unsafe {
        if let Some(lease) = lease::free(page, block) {
            let heap = lease.heap();
            lease.close();
            heap.refs.drop_pins(1);
        }
    }
}

/// The first free into a full page leases it, so that the frees that follow need no atomic operation.
#[inline]
fn try_lease_for_free(lane: &'static Lane, page: &'static Page) -> bool {
    #[inline(never)]
    fn attempt(lane: &'static Lane, page: &'static Page) -> bool {
        let most = MOST_FOR_FREES.min(allowance::tightest(lane.heap()).1 / 4);
        if lane.spent.get() + page.bytes() > most || !allowance::try_spend(lane, page.bytes()) {
            return false;
        }
        match Lease::try_new(page) {
            Some(lease) => keep(lane, lease),
            None => lane.spent.sub(page.bytes()),
        }
        page.is_held_by(lane)
    }

    // A lane that only frees would keep the page from those that could use it.
    lane.cache_limits[page.class().index()].get() > 0
        && !page.glance().has(PageState::LEASED | PageState::FREED_LIST)
        && attempt(lane, page)
}

fn keep(lane: &'static Lane, lease: Lease) {
    lease.holder.set(Some(lane));
    lane.queue(lease.class()).ring.push(lease.keep());
}

/// Gives up a lease that is in one of the lane's rings.
pub(super) fn give_up(lane: &Lane, lease: Lease) {
    lease.holder.set(None);
    lane.spent.sub(lease.bytes());
    let page = lease.keep();
    lane.queue(page.class()).ring.remove(page);
    // SAFETY: the ring kept the lease.
    unsafe { Lease::resume(page) }.give_up();
}

/// Lets the fast path bring this class's blocks to the lane.
#[inline]
fn begin_class(lane: &Lane, class: SizeClass) {
    if lane.classes.get() & class.bit() == 0 {
        lane.classes.add(class.bit());
        lane.bin(class).tag.set(BinId::new(lane.heap(), class).tag);
    }
}

/// Returns whether the class is hot.
fn note_miss(lane: &Lane, class: SizeClass) -> bool {
    begin_class(lane, class);
    let misses = &lane.class_misses[class.index()];
    for count in [misses, &lane.misses] {
        count.set(count.get().saturating_add(1));
    }
    misses.get() >= HOT_AFTER || lane.misses.get() == u8::MAX
}

/// Raises a bin's limit to the class's own. Where the allowance is small, it only doubles.
fn grow_cache(lane: &Lane, class: SizeClass) {
    let limit = &lane.cache_limits[class.index()];
    let bytes = |blocks: u8| usize::from(blocks) * class.size();
    let more = match class.cache_limit() - limit.get() {
        0 => return,
        rest if bytes(rest) <= allowance::tightest(lane.heap()).1 / 32 => rest,
        rest => rest.min(limit.get() + 2),
    };
    if allowance::try_spend(lane, bytes(more)) {
        limit.set(limit.get() + more);
        lane.bin(class).room.add(more.into());
        lane.queue(class).base.sub(more.into());
    }
}

/// How many blocks a new page should be sized for. In a heap with little room, pages stay small.
fn expected_use(lane: &Lane, class: SizeClass) -> usize {
    let most = allowance::tightest(lane.heap()).1 / 32 / class.size();
    (lane.balance(class).max(0) as usize).min(most)
}
