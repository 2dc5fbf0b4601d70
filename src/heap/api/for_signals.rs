//! Which heap a signal scope makes the default.

use super::heap::Heap;
use crate::heap::meta::heap::HeapCore;
use crate::heap::meta::offers::Chain;
use crate::heap::stack::default_core;

/// Runs `body` with the default heap that a signal scope should have.
#[inline]
pub(crate) fn route_for_signals<R>(body: impl FnOnce() -> R) -> R {
    match heap_for_signals() {
        Some(heap) => heap.enter(body),
        None => Heap::standard().enter(body),
    }
}

/// The default heap if it is for signals, or else the best of those that are.
pub(crate) fn heap_for_signals() -> Option<Heap> {
    let handle = |heap: &'static HeapCore| Heap::upgrade(heap, heap.serial());
    Some(default_core())
        .filter(|heap| heap.serves_signals.get() && heap.admits_thread())
        .and_then(handle)
        .or_else(|| Chain::Own.find_map(handle))
        .or_else(|| Chain::Shared.find_map(handle))
}
