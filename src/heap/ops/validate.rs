//! Walks a heap's lanes, pages and free lists, and names the first thing that is wrong.

use core::cell::Cell;
use core::ptr::{self, NonNull};

use crate::heap::base::block::Block;
use crate::heap::base::options::Checks;
use crate::heap::check::fault::{Corruption, Fault};
use crate::heap::check::redzone::{self, Guarded};
use crate::heap::meta::heap::HeapCore;
use crate::heap::meta::lane::Lane;
use crate::heap::meta::page::{Kind, Page};
use crate::heap::meta::page_state::PageState;
use crate::heap::ownership::sweep;
use crate::heap::ownership::wait::Backoff;
use crate::heap::page::lease::Lease;

type Finding = Result<(), (Fault, usize)>;

pub(crate) fn validate(heap: &'static HeapCore) -> Result<(), Corruption> {
    let first = Cell::new(Ok(()));
    // The flag keeps a flush from following a broken list, and aborting.
    let note = |finding: Finding| {
        first.set(first.get().and(finding));
        if finding.is_err() {
            heap.is_known_corrupt.set(true);
        }
    };
    let mut backoff = Backoff::new();
    let missed_lanes = sweep::and_insist(heap, &mut |lane| note(check_lane(lane)));
    let mut missed_pages = 0;
    for page in heap.pages.records() {
        let attempt = || {
            let mut is_checked = page.glance().has(PageState::CLOSED);
            // A thread may have leased the page again since the sweep.
            let is_in_reach = page
                .holder
                .get()
                .filter(|_| missed_lanes == 0)
                .is_none_or(|lane| {
                    sweep::one(lane, &mut |lane| {
                        is_checked |= page.is_held_by(lane);
                        note(check_lane(lane));
                    })
                });
            if let Some(lease) = Lease::try_new(page) {
                note(check_page(&lease));
                lease.give_up();
                return Some(true);
            }
            (is_checked || !is_in_reach || missed_lanes > 0).then_some(is_checked)
        };
        missed_pages += usize::from(backoff.retry(attempt) != Some(true));
    }
    let missed = if missed_lanes > 0 {
        missed_lanes
    } else {
        missed_pages
    };
    let in_use = (missed == 0)
        .then_some(())
        .ok_or((Fault::LanesInUse(missed), 0));
    (first.get().and(in_use)).map_err(|(fault, address)| Corruption {
        fault,
        address,
        heap: heap.config().name.shortened(),
    })
}

fn require(holds: bool, invariant: &'static str, address: usize) -> Finding {
    holds
        .then_some(())
        .ok_or((Fault::Inconsistent(invariant), address))
}

/// The caller holds the lane.
fn check_lane(lane: &'static Lane) -> Finding {
    let mut spent = 0;
    for class in lane.classes() {
        let (bin, limit) = (lane.bin(class), lane.cache_limits[class.index()].get());
        let cached = (i32::from(limit) - bin.room.get()) as usize;
        check_list((bin.head.get(), cached), |page| {
            page.is_in(lane.heap()) && page.class() == class
        })?;
        spent += usize::from(limit) * class.size();
        for page in lane.queue(class).ring.iter() {
            let is_leased = page.is_held_by(lane) && page.glance().has(PageState::LEASED);
            require(
                is_leased,
                "a lane has a page without its lease",
                page.start().addr(),
            )?;
            // SAFETY: the ring keeps the lane's leases.
            check_page(&unsafe { Lease::resume(page) })?;
            spent += page.bytes();
        }
    }
    require(
        spent == lane.spent.get(),
        "a lane miscounts what it keeps",
        0,
    )
}

fn check_page(lease: &Lease) -> Finding {
    let (page, address) = (&**lease, lease.start().addr());
    let is_mapped = Page::holding(address).is_some_and(|mapped| ptr::eq(mapped, page));
    require(is_mapped, "the page map names the wrong page", address)?;
    let (lists, used, carved) = (lease.lists(), page.used.get(), page.carved.get());
    let is_counted = lists[1].1 <= used.into() && used <= carved && carved <= page.capacity.get();
    require(is_counted, "a page miscounts its blocks", address)?;
    if page.is(Kind::Small) {
        (lists.into_iter()).try_for_each(|list| check_list(list, |other| ptr::eq(other, page)))?;
    }
    if page.heap().config().checks == Checks::Full {
        // The free blocks have passed already, so any damage is to a live one.
        for start in page.carved_blocks() {
            // SAFETY: every carved block is dressed, and the holder may read the guards of any.
            unsafe {
                let (block, room) = (Block::new(start), page.room());
                Guarded::check(block, room)
                    .map_err(|fault| (fault, redzone::likely_user_address(block, room)))?;
            }
        }
    }
    Ok(())
}

/// Follows a free list that should have this length, in pages that `fits` accepts.
fn check_list((mut next, length): (*mut u8, usize), fits: impl Fn(&Page) -> bool) -> Finding {
    let mut previous = 0;
    for _ in 0..length {
        let page = Page::holding(next.addr())
            .filter(|page| page.is(Kind::Small) && fits(page) && page.is_block_start(next.addr()));
        let (page, start) = page
            .zip(NonNull::new(next))
            .ok_or((Fault::WriteAfterFree, previous))?;
        // SAFETY: this block is on a free list that is ours.
        let block = unsafe { Block::new(start) };
        if page.heap().config().checks == Checks::Full {
            // SAFETY: every carved block of such a heap is dressed.
            unsafe { Guarded::check_free(block, page.room()) }?;
        }
        previous = block.addr();
        next = block
            .next(page.key())
            .ok_or((Fault::WriteAfterFree, previous))?;
    }
    require(
        next.is_null(),
        "a free list is longer than its count",
        previous,
    )
}
