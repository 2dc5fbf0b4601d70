//! Walks a heap's lanes, pages and free lists, and names the first thing that is wrong.

use core::ptr::{self, NonNull};

use super::block::Block;
use super::class::{CLASSES, SizeClass};
use super::config::Checks;
use super::fault::{Corruption, Fault};
use super::guard::{self, Guarded};
use super::hold::Hold;
use super::lane::Lane;
use super::page::{Kind, Page};
use super::patience::Patience;
use super::record::HeapCore;

type Finding = Result<(), (Fault, usize)>;

impl HeapCore {
    pub(super) fn validate(&'static self) -> Result<(), Corruption> {
        let report = |(fault, address)| Corruption {
            fault,
            address,
            heap: self.config().name.shortened(),
        };
        let mut patience = Patience::new();
        let mut missed = 0;
        for lane in self.lanes() {
            match patience.retry(|| Hold::seize(lane)) {
                Some(hold) => check_lane(&hold)
                    .map_err(report)
                    .inspect_err(|_| self.is_known_corrupt.set(true))?,
                None => missed += 1,
            }
        }
        match missed {
            0 => Ok(()),
            _ => Err(report((Fault::LanesInUse(missed), 0))),
        }
    }
}

fn require(holds: bool, invariant: &'static str, address: usize) -> Finding {
    if holds {
        Ok(())
    } else {
        Err((Fault::Inconsistent(invariant), address))
    }
}

fn check_lane(hold: &Hold) -> Finding {
    let lane = hold.lane;
    for class in SizeClass::all() {
        let cached = class.cache_limit() - lane.bin(class).room.get();
        check_list(lane, lane.bin(class).head.get(), cached as usize, |page| {
            page.class() == class
        })?;
    }
    let (mut out, mut large) = ([0; CLASSES], (0, 0));
    for list in lane.lists() {
        for page in list.iter() {
            let address = page.start().addr();
            require(
                page.is_full() == ptr::eq(list, &lane.full),
                "a page is on the wrong list",
                address,
            )?;
            check_page(lane, page)?;
            match page.kind() {
                Kind::Small => out[page.class().index()] += page.used.get() as usize,
                _ => large = (large.0 + 1, large.1 + page.block_size.get()),
            }
        }
    }
    let counted = (lane.large_blocks.get(), lane.large_bytes.get());
    require(large == counted, "a lane miscounts its large blocks", 0)?;
    SizeClass::all().try_for_each(|class| {
        require(
            out[class.index()] == lane.shelf(class).out.get(),
            "a lane miscounts its blocks",
            0,
        )
    })
}

fn check_page(lane: &'static Lane, page: &'static Page) -> Finding {
    let address = page.start().addr();
    let is_mapped = Page::holding(address).is_some_and(|mapped| ptr::eq(mapped, page));
    require(
        is_mapped && ptr::eq(page.lane(), lane),
        "the page map or a page names the wrong owner",
        address,
    )?;
    let (used, carved) = (page.used.get(), page.carved.get());
    require(
        0 < used && used <= carved && carved <= page.capacity.get(),
        "a page miscounts its blocks",
        address,
    )?;
    if page.kind() == Kind::Small {
        let remote = page.remote.peek();
        require(
            remote.blocks() <= used as usize,
            "a page has more remote frees than blocks",
            address,
        )?;
        check_list(lane, page.free.get(), (carved - used) as usize, |other| {
            ptr::eq(other, page)
        })?;
        check_list(
            lane,
            remote.head(page.first.get()),
            remote.blocks(),
            |other| ptr::eq(other, page),
        )?;
    }
    if lane.heap().config().checks == Checks::Full {
        check_guards(page)?;
    }
    Ok(())
}

/// Checks every block. The free ones have passed already, so any damage is to a live one.
fn check_guards(page: &Page) -> Finding {
    for start in (0..page.carved.get() as usize).filter_map(|index| NonNull::new(page.block(index)))
    {
        // SAFETY: every carved block is dressed, and the holder may read the guards of any.
        unsafe {
            let (block, room) = (Block::new(start), page.room());
            Guarded::check(block, room)
                .map_err(|fault| (fault, guard::likely_user_address(block, room)))?;
        }
    }
    Ok(())
}

/// Follows a free list that should have `length` blocks, in pages that `fits` accepts.
fn check_list(
    lane: &Lane,
    mut next: *mut u8,
    length: usize,
    fits: impl Fn(&Page) -> bool,
) -> Finding {
    let mut previous = 0;
    for _ in 0..length {
        let page = Page::holding(next.addr()).filter(|page| {
            page.kind() == Kind::Small
                && ptr::eq(page.lane(), lane)
                && fits(page)
                && page.is_block_start(next.addr())
        });
        let (page, start) = page
            .zip(NonNull::new(next))
            .ok_or((Fault::WriteAfterFree, previous))?;
        // SAFETY: this is a block of a lane that we hold, and it is on a free list.
        let block = unsafe { Block::new(start) };
        if lane.heap().config().checks == Checks::Full {
            // SAFETY: every carved block of such a heap is dressed.
            unsafe { Guarded::check_free(block, page.room()) }?;
        }
        previous = block.addr();
        next = block
            .next(lane.key())
            .ok_or((Fault::WriteAfterFree, previous))?;
    }
    require(
        next.is_null(),
        "a free list is longer than its count",
        previous,
    )
}
