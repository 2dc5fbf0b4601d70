//! The heaps that are for signals, and which of them a signal scope makes the default.
//!
//! No model can check their list: it never shrinks, so no execution could be replayed.

use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire};

use super::heap::Heap;
use crate::heap::meta::heap::HeapCore;
use crate::heap::stack::default_core;
use crate::sync::plain::AtomicPtr;
use crate::sync::relaxed::raw;

/// Every record that has ever been a heap for signals. None leaves the list.
static FOR_SIGNALS: AtomicPtr<HeapCore> = AtomicPtr::new(ptr::null_mut());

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
    let is_usable = |heap: &&HeapCore| {
        heap.serves_signals.get() && heap.admits_thread() && heap.refs.handles() > 0
    };
    loop {
        let (heap, serial) = match Some(default_core()).filter(is_usable) {
            Some(heap) => (heap, heap.serial()),
            None => listed()
                .map(|heap| (heap, heap.serial()))
                .filter(|(heap, _)| is_usable(heap))
                .max_by_key(|&(heap, serial)| (heap.creator.get() != 0, serial))?,
        };
        // A failure means that the heap has just lost its last handle, so the next look skips it.
        if let Some(handle) = Heap::upgrade(heap, serial).filter(|_| is_usable(&heap)) {
            return Some(handle);
        }
    }
}

fn listed() -> impl Iterator<Item = &'static HeapCore> {
    // ORDERING: Acquire pairs with the Release in `offer_for_signals`, and shows the links.
    // SAFETY: records are never unmapped.
    let first = unsafe { FOR_SIGNALS.load(Acquire).as_ref() };
    core::iter::successors(first, |heap| heap.next_for_signals.get())
}

/// Lets signal scopes find a heap that has just been built.
pub(crate) fn offer_for_signals(heap: &'static HeapCore) {
    heap.serves_signals.set(true);
    if !heap.is_signal_listed.get() {
        heap.is_signal_listed.set(true);
        // ORDERING: Release pairs with the Acquire in `listed`, and in the next offer.
        let _ = FOR_SIGNALS.fetch_update(AcqRel, Acquire, |first| {
            // SAFETY: records are never unmapped.
            heap.next_for_signals.set(unsafe { first.as_ref() });
            Some(raw(Some(heap)))
        });
    }
}
