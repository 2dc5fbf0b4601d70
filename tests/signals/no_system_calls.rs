//! A fixed `for_signals` heap, under a filter that makes any system call fatal.

use std::ffi::c_int;
use std::os::unix::process::ExitStatusExt;
use std::sync::OnceLock;
use std::thread;

use tenure::{AllocCause, Growth, Heap, HeapBuilder, Pool, signal};

use crate::blocks::*;
use crate::handlers::run_as_handler;
use crate::process::*;
use crate::support::{child_outcome, in_child};

static HEAP: OnceLock<Heap> = OnceLock::new();

fn fixed_heap() -> HeapBuilder {
    Heap::builder()
        .for_signals(true)
        .initial(MIB)
        .growth(Growth::Fixed)
}

fn build_fixed_heap() {
    HEAP.set(fixed_heap().build().unwrap()).unwrap();
}

extern "C" fn fill_the_heap(_: c_int) {
    forbid_system_calls();
    signal::scope(|| {
        for size in [1024, 4096, 128 * KIB] {
            let mut blocks = [const { None }; 1025];
            let mut count = 0;
            let error = loop {
                match Block::made_by(bytes(size), tenure::alloc) {
                    Ok(block) => blocks[count] = Some(block),
                    Err(error) => break error,
                }
                count += 1;
            };
            assert_eq!(error.cause(), AllocCause::Exhausted);
            assert!(count * size * 10 >= MIB * 9);
            blocks[count / 2] = None;
            assert!(
                HEAP.get()
                    .unwrap()
                    .contains(Block::in_default_heap(size).ptr())
            );
        }
        assert!(tenure::alloc(bytes(HUGE)).is_err());
        let pool = Pool::new_in(HEAP.get().unwrap(), 1, 1).unwrap();
        drop([1, 2].map(|value| pool.alloc(value).unwrap()));
    });
    exit(0);
}

#[test]
fn a_handler_fills_a_fixed_heap() {
    in_child(|| {
        build_fixed_heap();
        run_as_handler(fill_the_heap);
        unreachable!("the handler exits");
    });
}

#[test]
fn a_handler_fills_a_fixed_heap_on_a_thread_that_never_allocated() {
    in_child(|| {
        build_fixed_heap();
        thread::spawn(|| run_as_handler(fill_the_heap))
            .join()
            .unwrap();
        unreachable!("the handler exits");
    });
}

#[test]
fn a_handler_fills_a_fixed_heap_that_its_thread_has_used() {
    in_child(|| {
        build_fixed_heap();
        drop(many(HEAP.get().unwrap(), 100, 64));
        run_as_handler(fill_the_heap);
        unreachable!("the handler exits");
    });
}

#[test]
fn a_handler_fills_a_fixed_heap_within_one_that_another_thread_uses() {
    in_child(|| {
        let outer = Heap::new().unwrap();
        let _in_a_bound_lane = Block::new(&outer, 64);
        HEAP.set(fixed_heap().within(&outer).build().unwrap())
            .unwrap();
        thread::spawn(|| run_as_handler(fill_the_heap))
            .join()
            .unwrap();
        unreachable!("the handler exits");
    });
}

#[test]
fn the_last_free_in_a_scope_ends_a_big_heap() {
    in_child(|| {
        let heap = fixed_heap().initial(200 * MIB).build().unwrap();
        let last = Block::new(&heap, 64);
        drop(heap);
        forbid_system_calls();
        signal::scope(|| drop(last));
        exit(0);
    });
}

#[test]
fn the_filter_catches_a_heap_that_grows() {
    let outcome = child_outcome(|| {
        set_limit(libc::RLIMIT_CORE as _, 0);
        forbid_system_calls();
        Block::in_default_heap(HUGE);
        exit(0);
    });
    assert_eq!(outcome.status.signal(), Some(libc::SIGSYS));
}
