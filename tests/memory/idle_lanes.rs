//! What threads that wait cost a heap.

use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use tenure::Heap;

use crate::blocks::*;
use crate::bystanders::then_sleep;
use crate::process::{exit, forbid_system_call, refuse_barriers, resident_bytes};
use crate::support::{in_child, within};

const THREADS: usize = 400;

/// Touches the stack and the system's allocator, which are not what is measured.
#[inline(never)]
fn warm_up() {
    drop(std::hint::black_box((
        vec![1_u8; 8 * KIB],
        [1_u8; 16 * KIB],
    )));
}

/// How much more is resident for each thread that has run `work`, and waits with what that gave.
fn bytes_per_thread<T>(work: impl Fn() -> T + Sync) -> usize {
    // The first user of a page or a heap pays for all.
    let _first = work();
    let step = Barrier::new(THREADS + 1);
    let pause = || (step.wait(), step.wait());
    thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                warm_up();
                pause();
                let _kept = work();
                pause();
            });
        }
        let [before, after] = [(); 2].map(|()| {
            step.wait();
            let resident = resident_bytes();
            step.wait();
            resident
        });
        after.saturating_sub(before) / THREADS
    })
}

#[test]
fn a_thread_that_used_many_sizes_costs_under_16_kib() {
    in_child(|| {
        let heap = Heap::new().unwrap();
        let cost = bytes_per_thread(|| {
            (1..=64).for_each(|size| drop(Block::new(&heap, size * size * 8)));
            Vec::from_iter((1..=32).map(|part| Block::new(&heap, 1000 / part)))
        });
        assert!(cost < 16 * KIB, "{cost} bytes");
    });
}

#[test]
fn a_thread_that_used_many_heaps_costs_under_16_kib() {
    in_child(|| {
        let heaps = Vec::from_iter((0..100).map(|_| Heap::new().unwrap()));
        let cost = bytes_per_thread(|| {
            heaps.iter().for_each(|heap| drop(many(heap, 3, 500)));
            Vec::from_iter(heaps.iter().map(|heap| Block::new(heap, 32)))
        });
        assert!(cost < 16 * KIB, "{cost} bytes");
    });
}

/// A lane that cannot be taken is no work under way, so there is nothing to wait for.
#[test]
fn stats_does_not_sleep_over_idle_lanes_that_are_out_of_reach() {
    in_child(|| {
        let heap = Heap::new().unwrap();
        let _sleepers = Vec::from_iter((0..10).map(|_| {
            let heap = heap.clone();
            then_sleep(move || drop(many(&heap, 200, 100))).1
        }));
        heap.stats();
        thread::sleep(Duration::from_millis(100));
        refuse_barriers();
        // A wait sleeps on a futex.
        forbid_system_call(libc::SYS_futex);
        assert!(heap.stats().held_bytes >= 10 * SLICE);
        exit(0);
    });
}

/// A reading adds up the lanes that are in use, so it stays quick only if idle ones leave.
#[test]
fn stats_releases_the_lanes_of_many_threads_that_stay_idle() {
    within(|| {
        let heap = Heap::new().unwrap();
        let _sleepers = Vec::from_iter((0..40).map(|_| {
            let heap = heap.clone();
            then_sleep(move || drop(many(&heap, 200, 100))).1
        }));
        assert!(heap.stats().held_bytes >= 40 * SLICE);
        while heap.stats().held_bytes > 0 {
            thread::sleep(Duration::from_millis(10));
        }
    });
}
