//! A heap's statistics, summed from its lanes without disturbing them.

use core::sync::atomic::Ordering::Relaxed;

use super::activity::{EXITS, REPORTS};
use super::class::SizeClass;
use super::config::Name;
use super::record::{HEAPS, HeapCore};
use super::standard::{LIBRARY, STANDARD};
use crate::space::{self, SLICE};

/// What a heap holds. The figures are exact while no call on the heap is in progress.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct HeapStats {
    /// Blocks that are allocated, or retired and not yet reclaimed.
    pub live_blocks: usize,
    /// The bytes of those blocks, each rounded up to its size class.
    pub live_bytes: usize,
    /// All the memory that the heap has taken, in use or not. Limits bound this.
    pub held_bytes: usize,
    /// The most that `held_bytes` has been.
    pub peak_held_bytes: usize,
    /// Allocations that failed, for any cause.
    pub failed_allocs: usize,
}

impl HeapCore {
    /// The statistics of a heap that the caller keeps alive.
    pub(crate) fn stats(&'static self) -> HeapStats {
        EXITS.between(|| {
            self.finish_exits();
            self.sum_of_lanes()
        })
    }

    pub(super) fn sum_of_lanes(&self) -> HeapStats {
        let held_bytes = self.supply.held();
        let (mut blocks, mut bytes) = self.bump.live();
        let mut count = |more: isize, more_bytes: isize| {
            (blocks, bytes) = (blocks.wrapping_add(more), bytes.wrapping_add(more_bytes));
        };
        for lane in self.lanes() {
            for class in SizeClass::all() {
                let cached = class.cache_limit() - lane.bin(class).room.get();
                let out = lane.shelf(class).out.get() as isize - cached;
                count(out, out * class.size() as isize);
            }
            count(
                lane.large_blocks.get() as isize,
                lane.large_bytes.get() as isize,
            );
            // A racing drain can bend the chain, so the walk is bounded.
            for page in lane.posted().take(held_bytes / SLICE) {
                let freed = page.remote.peek().blocks() as isize;
                count(
                    -freed,
                    freed
                        .wrapping_mul(page.block_size.get() as isize)
                        .wrapping_neg(),
                );
            }
        }
        HeapStats {
            live_blocks: blocks.max(0) as usize,
            live_bytes: (bytes.max(0) as usize).min(held_bytes),
            held_bytes,
            peak_held_bytes: self.supply.peak().max(held_bytes),
            failed_allocs: self.failed_allocs.load(Relaxed),
        }
    }
}

/// One heap's row of a report.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Snapshot {
    pub(crate) name: Name,
    pub(crate) serial: u64,
    pub(crate) subpool: u8,
    pub(crate) limit: Option<usize>,
    pub(crate) stats: HeapStats,
    pub(crate) is_arena: bool,
}

/// Every heap that is to be reported, with or without a handle, in no set order.
pub(crate) fn snapshots() -> impl Iterator<Item = Snapshot> {
    read_each([&STANDARD, &LIBRARY], |heap| {
        let config = heap.config();
        config.in_usage.then(|| Snapshot {
            name: config.name,
            serial: heap.serial(),
            subpool: config.subpool,
            limit: heap.supply.limit(),
            stats: heap.sum_of_lanes(),
            is_arena: config.is_arena,
        })
    })
}

/// The sum of every heap but the library's own.
#[derive(Clone, Copy, Debug)]
pub struct Totals {
    /// As in [`HeapStats`].
    pub live_blocks: usize,
    /// As in [`HeapStats`]. At most `system_bytes`.
    pub live_bytes: usize,
    /// Free memory that belongs to no heap, and has not gone back to the system.
    pub idle_bytes: usize,
    /// What the heaps hold, and `idle_bytes`.
    pub system_bytes: usize,
}

/// Adds the heaps up, without allocating.
pub fn totals() -> Totals {
    let read = |heap: &'static HeapCore| Some((heap.sum_of_lanes(), heap.config().parent));
    let (mut live_blocks, mut live_bytes, mut held_bytes) = (0, 0, 0);
    for (stats, parent) in read_each([&STANDARD], read) {
        live_blocks += stats.live_blocks;
        live_bytes += stats.live_bytes;
        // A parent counts what its inner heaps hold.
        if parent.is_none() {
            held_bytes += stats.held_bytes;
        }
    }
    let idle_bytes = space::idle_bytes();
    Totals {
        live_blocks,
        live_bytes: live_bytes.min(held_bytes),
        idle_bytes,
        system_bytes: held_bytes + idle_bytes,
    }
}

/// Reads these built-in heaps, and then each of the others.
fn read_each<T>(
    built_in: impl IntoIterator<Item = &'static HeapCore>,
    read: impl Fn(&'static HeapCore) -> Option<T>,
) -> impl Iterator<Item = T> {
    let records = built_in.into_iter().chain(HEAPS.iter());
    records.filter_map(move |heap| EXITS.between(|| REPORTS.during(|| read_pinned(heap, &read))))
}

/// Reads whatever heap has the record now.
fn read_pinned<T>(
    heap: &'static HeapCore,
    read: impl Fn(&'static HeapCore) -> Option<T>,
) -> Option<T> {
    let reading = heap.try_pin().then(|| {
        heap.finish_exits();
        read(heap)
    })?;
    // SAFETY: we took this pin above.
    unsafe { heap.unpin() };
    reading
}
