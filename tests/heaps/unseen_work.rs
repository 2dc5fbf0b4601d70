//! Work that a heap's user cannot see must not show: the exits that outlast `thread::scope`,
//! another thread's report, and a `destroy` that fails.

use std::hint::black_box;
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Barrier, mpsc};
use std::thread;

use tenure::{ForeignPtr, Heap};

use crate::blocks::*;
use crate::bystanders::beside;
use crate::support::{in_child, within};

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

#[test]
fn a_parent_gets_its_child_back_as_soon_as_a_scope_of_threads_ends() {
    within(|| {
        for round in 0..2000 {
            let parent = Heap::new().unwrap();
            let child = Heap::builder().within(&parent).build().unwrap();
            free_what_a_thread_made(|| many(&child, 100, 900));
            drop(child);
            if round % 2 == 0 {
                assert_eq!(parent.stats().held_bytes, 0);
            }
            // SAFETY: the heap has no block.
            unsafe { parent.destroy() }.unwrap();
        }
    });
}

#[test]
fn what_an_exited_thread_cached_counts_against_no_budget() {
    within(|| {
        let limited = Heap::builder().limit(MIB).soft_limit(1);
        let parent = limited.build().unwrap();
        let [child, sibling] = [(); 2].map(|()| Heap::builder().within(&parent).build().unwrap());
        let checks: [&dyn Fn() -> bool; 5] = [
            &|| Block::try_new(&parent, bytes(MIB)).is_ok(),
            &|| Block::try_new(&sibling, bytes(MIB)).is_ok(),
            &|| !parent.over_soft_limit(),
            &|| parent.stats().held_bytes == 0,
            &|| child.stats().held_bytes == 0,
        ];
        for (index, check) in checks.into_iter().enumerate() {
            let child = child.clone();
            let worker = thread::spawn(move || drop(many(&child, 100, 900)));
            worker.join().unwrap();
            assert!(check(), "check {index}");
        }
    });
}

/// Builds heaps in one area in turn, as C may. None may touch it after its `destroy`.
fn reuse_an_area(rounds: usize, mut use_heap: impl FnMut(&Heap)) {
    let area = ptr::from_mut(dirty_area(MIB));
    for _ in 0..rounds {
        // SAFETY: the last heap in the area has been destroyed.
        let heap = Heap::builder().area(unsafe { &mut *area }).build().unwrap();
        let block = Block::new(&heap, 64);
        use_heap(&heap);
        assert!(heap.contains(block.ptr()));
        drop(block);
        // SAFETY: the heap has no block.
        unsafe { heap.destroy() }.unwrap();
    }
}

#[test]
fn destroy_returns_an_area_at_once_while_a_thread_exits() {
    static STEP: AtomicUsize = AtomicUsize::new(0);
    fn wait_for(step: usize) {
        while STEP.load(Acquire) < step {
            thread::yield_now();
        }
    }

    in_child(|| {
        let mut round = 0;
        reuse_an_area(5000, |heap| {
            round += 1;
            let workers_heap = heap.clone();
            thread::spawn(move || {
                for size in [16, 48, 100, 200, 900, 2000] {
                    drop(many(&workers_heap, 50, size));
                }
                drop(workers_heap);
                STEP.store(2 * round - 1, Release);
                wait_for(2 * round);
            });
            wait_for(2 * round - 1);
            STEP.store(2 * round, Release);
            // The exit begins at a different point of `destroy` each time.
            (0..round % 100).for_each(|step| _ = black_box(step));
        })
    });
}

fn report() {
    tenure::usage();
}

#[test]
fn destroy_returns_an_area_at_once_while_a_report_is_made() {
    in_child(|| {
        beside(report, || {
            reuse_an_area(20_000, |heap| heap.validate().unwrap())
        })
    });
}

#[test]
fn a_report_on_a_child_does_not_hold_off_its_parents_destroy() {
    in_child(|| {
        beside(report, || {
            for _ in 0..2000 {
                let parent = Heap::new().unwrap();
                let child = Heap::builder().within(&parent).build().unwrap();
                drop((Block::new(&child, 64), child));
                // SAFETY: the heap has no block.
                unsafe { parent.destroy() }.unwrap();
            }
        })
    });
}

#[test]
fn a_destroy_that_is_refused_never_hides_the_heap() {
    within(|| {
        let heap = Heap::builder().name("stays").build().unwrap();
        let _object = ForeignPtr::new_in(1, &heap).unwrap();
        let mut kept = Some(heap);
        let look_up = || {
            assert!(Heap::named("stays").is_some());
            thread::yield_now();
        };
        beside(look_up, || {
            for _ in 0..20_000 {
                // SAFETY: the object makes this fail.
                kept = Some(unsafe { kept.take().unwrap().destroy() }.unwrap_err());
            }
        });
    });
}
