//! `stats`, `trim` and `destroy` wait for a thread that stalls inside the heap.
//!
//! The thread stalls on a cached block that it cannot read, until its handler makes that readable.

use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::time::Duration;
use std::{ptr, thread};

use tenure::Heap;

use crate::blocks::*;
use crate::bystanders::then_sleep;
use crate::process::page_size;
use crate::support::in_child;

static TRAP: AtomicPtr<u8> = AtomicPtr::new(ptr::null_mut());
static IS_STALLED: AtomicBool = AtomicBool::new(false);

fn protect(rights: c_int) {
    // SAFETY: the page holds only free blocks.
    let result = unsafe { libc::mprotect(TRAP.load(SeqCst).cast(), page_size(), rights) };
    assert_eq!(result, 0);
}

extern "C" fn stall(_: c_int) {
    IS_STALLED.store(true, SeqCst);
    thread::sleep(Duration::from_millis(1500));
    protect(libc::PROT_READ | libc::PROT_WRITE);
}

/// Starts a thread that caches a block of the heap and then stalls in `finish`, or else as it exits.
fn stall_a_thread(heap: Heap, finish: fn(Heap)) {
    crate::handlers::install(libc::SIGSEGV, stall);
    thread::spawn(move || {
        let cached = Block::new(&heap, 64 * KIB).ptr().as_raw();
        TRAP.store(cached.map_addr(|start| start & !(page_size() - 1)), SeqCst);
        protect(libc::PROT_NONE);
        finish(heap);
    });
    while !IS_STALLED.load(SeqCst) {
        thread::yield_now();
    }
}

#[test]
fn stats_waits_for_an_exit() {
    in_child(|| {
        let heap = Heap::new().unwrap();
        stall_a_thread(heap.clone(), drop);
        assert_eq!(heap.stats().held_bytes, 0);
    });
}

/// Threads with a cache of the heap, which exit once the stalled thread has been waited for a moment.
fn crowd_of(heap: &Heap) -> impl FnOnce() + use<> {
    let sleepers = Vec::from_iter((0..700).map(|_| {
        let heap = heap.clone();
        then_sleep(move || earn_a_lane(&heap)).1
    }));
    || {
        thread::spawn(|| {
            thread::sleep(Duration::from_millis(100));
            drop(sleepers);
        });
    }
}

#[test]
fn stats_waits_for_an_exit_however_many_others_overtake_it() {
    in_child(|| {
        let heap = Heap::new().unwrap();
        let inner = Heap::builder().within(&heap).build().unwrap();
        let let_exit = crowd_of(&inner);
        stall_a_thread(heap.clone(), drop);
        let_exit();
        assert_eq!(heap.stats().held_bytes, inner.stats().held_bytes);
    });
}

#[test]
fn destroy_waits_for_an_exit_however_many_others_overtake_it() {
    in_child(|| {
        let outer = Heap::new().unwrap();
        let let_exit = crowd_of(&outer);
        let inner = Heap::builder().within(&outer).build().unwrap();
        stall_a_thread(inner.clone(), drop);
        drop(inner);
        let_exit();
        // SAFETY: the heap has no live block.
        unsafe { outer.destroy() }.unwrap();
    });
}

#[test]
fn destroy_waits_for_the_lane_of_an_inner_heap() {
    in_child(|| {
        let outer = Heap::new().unwrap();
        let inner = Heap::builder().within(&outer).build().unwrap();
        stall_a_thread(inner.clone(), drop);
        drop(inner);
        // SAFETY: the heap has no live block.
        unsafe { outer.destroy() }.unwrap();
    });
}

#[test]
fn trim_waits_for_a_call() {
    in_child(|| {
        let heap = Heap::new().unwrap();
        stall_a_thread(heap.clone(), |heap| {
            drop(Block::new(&heap, 100));
            heap.alloc(bytes(64 * KIB)).unwrap();
            loop {
                thread::park();
            }
        });
        heap.trim();
        assert_eq!(heap.stats().held_bytes, 64 * KIB);
    });
}
