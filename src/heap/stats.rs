//! A heap's statistics, summed from its lanes without disturbing them.

use core::sync::atomic::Ordering::Relaxed;

use super::activity::{EXITS, REPORTS};
use super::class::SizeClass;
use super::config::Name;
use super::record::{HEAPS, HeapCore};
use super::standard::{LIBRARY, STANDARD};
use crate::space::SLICE;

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
    pub(crate) fn stats(&self) -> HeapStats {
        EXITS.between(|| self.sum_of_lanes())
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
    let records = [&STANDARD, &LIBRARY].into_iter().chain(HEAPS.iter());
    records.filter_map(|heap| EXITS.between(|| REPORTS.during(|| snapshot(heap))))
}

/// The row of whatever heap has the record now.
fn snapshot(heap: &'static HeapCore) -> Option<Snapshot> {
    let config = heap.try_pin().then(|| heap.config())?;
    let snapshot = config.in_usage.then(|| Snapshot {
        name: config.name,
        serial: heap.serial(),
        subpool: config.subpool,
        limit: heap.supply.limit(),
        stats: heap.sum_of_lanes(),
        is_arena: config.is_arena,
    });
    // SAFETY: we took this pin above.
    unsafe { heap.unpin() };
    snapshot
}
