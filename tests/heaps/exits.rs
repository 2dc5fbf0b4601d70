//! `thread::scope` returns while its threads are still giving their lanes up. That must not show.

use std::sync::{Barrier, mpsc};
use std::thread;

use tenure::{ForeignPtr, Heap};

use crate::blocks::*;
use crate::support::within;

/// Has a thread make something, and drops it here. Returns as that thread begins to exit.
fn free_what_a_thread_made<T: Send>(make: impl FnOnce() -> T + Send) {
    let ((sender, made), freed) = (mpsc::channel(), Barrier::new(2));
    thread::scope(|scope| {
        scope.spawn(|| {
            sender.send(make()).unwrap();
            freed.wait();
        });
        drop(made.recv().unwrap());
        freed.wait();
    });
}

#[test]
fn stats_are_exact_as_soon_as_a_scope_of_threads_ends() {
    within(|| {
        let heap = Heap::new().unwrap();
        for _ in 0..500 {
            free_what_a_thread_made(|| [16, 48, 100, 200].map(|size| many(&heap, 100, size)));
            for _ in 0..20 {
                let stats = heap.stats();
                assert_eq!((stats.live_blocks, stats.live_bytes), (0, 0));
            }
        }
    });
}

#[test]
fn a_heap_can_be_destroyed_as_soon_as_a_scope_of_threads_ends() {
    within(|| {
        for _ in 0..2000 {
            let heap = Heap::new().unwrap();
            let object = |_| ForeignPtr::new_in([0u8; 900], &heap).unwrap();
            free_what_a_thread_made(|| (0..100).map(object).collect::<Vec<_>>());
            // SAFETY: the heap has no block.
            unsafe { heap.destroy() }.unwrap();
        }
    });
}

#[test]
fn trim_is_complete_as_soon_as_a_scope_of_threads_ends() {
    within(|| {
        // Unlike `stats`, the soft limit's test does not wait by itself.
        let heap = Heap::builder().soft_limit(1).build().unwrap();
        for _ in 0..1000 {
            free_what_a_thread_made(|| many(&heap, 100, 900));
            heap.trim();
            assert!(!heap.over_soft_limit());
        }
    });
}
