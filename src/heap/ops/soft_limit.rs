//! Judging a heap by its soft limit.

use core::cell::Cell;
use core::sync::atomic::Ordering::Relaxed;

use super::retired;
use crate::heap::base::error::OverBudget;
use crate::heap::meta::heap::HeapCore;
use crate::heap::ownership::relief;
use crate::space::{Region, SLICE};

/// The caller has a handle.
#[inline]
pub(crate) fn check(heap: &'static HeapCore) -> Result<(), OverBudget> {
    match heap.budget.soft_limit() {
        Some(limit) if heap.budget.held() > limit => check_closely(heap, limit),
        _ => Ok(()),
    }
}

#[cold]
fn check_closely(heap: &'static HeapCore, limit: usize) -> Result<(), OverBudget> {
    if in_pages(heap) <= limit {
        return Ok(());
    }
    retired::reclaim_for(heap);
    relief::within(heap);
    // What is still charged is the caches that were out of reach.
    let used = in_pages(heap).saturating_sub(heap.lanes.charged.load(Relaxed));
    match used > limit {
        true => Err(OverBudget {
            used_bytes: used,
            soft_limit: limit,
        }),
        false => Ok(()),
    }
}

/// What the heap holds, less the free part of the initial and retained memory in and within it.
fn in_pages(heap: &HeapCore) -> usize {
    let free = Cell::new(0);
    let add = |keeper: &HeapCore| {
        let slices: usize = keeper.budget.extents.iter().map(Region::free_slices).sum();
        free.set(free.get() + slices * SLICE);
        true
    };
    add(heap);
    if heap.has_inner.get() {
        relief::for_each_heap(Some(heap), |inner| !inner.budget.extents.is_empty(), add);
    }
    heap.budget.held().saturating_sub(free.get())
}
