//! The heap stack: each thread's default heap, and where a signal scope sends it.
//!
//! The stack is the thread's own call stack. Each frame saves the default that
//! it replaces, and keeps its own heap alive.
//!
//! No model can check the list of heaps for signals: it never shrinks, so no execution could be replayed.

use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::handle::Heap;
use super::record::HeapCore;
use super::standard::{LIBRARY, STANDARD};
use super::thread::default;
use crate::os::word::thread_word;
use crate::sync::plain::AtomicPtr;
use crate::sync::relaxed::raw;

thread_word! {
    /// While the default is an arena, the nearest heap beneath it.
    mod beneath: *const HeapCore = &STANDARD;
}

/// Every record that has ever been a heap for signals. None leaves the list.
static FOR_SIGNALS: AtomicPtr<HeapCore> = AtomicPtr::new(ptr::null_mut());

/// The calling thread's default heap, which has a handle. It may be an arena.
#[inline(always)]
pub(crate) fn default_core() -> &'static HeapCore {
    // SAFETY: the word always points at a record, and records are never unmapped.
    unsafe { &*default::get() }
}

/// The innermost heap on the stack that is not an arena.
pub(super) fn innermost_heap() -> &'static HeapCore {
    match default_core() {
        // SAFETY: as in `default_core`.
        arena if arena.is_arena() => unsafe { &*beneath::get() },
        heap => heap,
    }
}

/// A frame of the stack. Dropping it restores the one beneath.
#[derive(Debug)]
pub(crate) struct Frame {
    default: *const HeapCore,
    beneath: *const HeapCore,
}

impl Frame {
    /// # Safety
    ///
    /// The heap has a handle until the frame is dropped, and frames are dropped in stack order.
    #[inline]
    pub(crate) unsafe fn push(heap: &'static HeapCore) -> Self {
        let frame = Self {
            default: default::get(),
            beneath: beneath::get(),
        };
        if heap.is_arena() {
            beneath::set(innermost_heap());
        }
        default::set(heap);
        frame
    }
}

impl Drop for Frame {
    #[inline]
    fn drop(&mut self) {
        default::set(self.default);
        beneath::set(self.beneath);
    }
}

/// Runs `body` with the library heap as the default, so that what other crates
/// allocate on our behalf lands there. `body` runs no user's code.
#[inline]
pub(crate) fn in_library<R>(body: impl FnOnce() -> R) -> R {
    struct Restore(*const HeapCore);

    impl Drop for Restore {
        #[inline(always)]
        fn drop(&mut self) {
            default::set(self.0);
        }
    }

    let _restore = Restore(default::get());
    default::set(&LIBRARY);
    body()
}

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
        heap.serves_signals.get() && heap.admits_thread() && heap.handles.load(Relaxed) > 0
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
pub(super) fn offer_for_signals(heap: &'static HeapCore) {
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
