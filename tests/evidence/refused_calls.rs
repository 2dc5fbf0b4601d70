//! A sandbox refuses barriers, or refuses or ignores `madvise`, from the start or from some later moment.

use std::sync::mpsc;
use std::thread;

use tenure::{Fault, Heap};

use crate::blocks::*;
use crate::bystanders::then_sleep;
use crate::process::{ignore_system_call, refuse_barriers, refuse_system_call};
use crate::soak;
use crate::support::in_child;

/// The filter holds for the test's own thread, and the child inherits it.
fn refused_from_the_start(refuse: fn(), body: fn()) {
    refuse();
    in_child(body);
}

fn refused_after_load(refuse: fn(), body: fn()) {
    in_child(|| {
        refuse();
        body();
    });
}

fn refuse_madvise() {
    refuse_system_call(libc::SYS_madvise);
}

/// Without the barrier nobody may take a sleeping thread's lane, so a request waits for its owner.
fn lanes_wait_for_their_owner() {
    let heap = Heap::new().unwrap();
    let (wake, woken) = mpsc::channel();
    let (send, sent) = mpsc::channel();
    let owners_heap = heap.clone();
    let owner = thread::spawn(move || {
        send.send(many(&owners_heap, 1000, 1000)).unwrap();
        woken.recv().unwrap()
    });
    drop(sent.recv().unwrap());
    heap.trim();
    assert_eq!(heap.stats().live_blocks, 0);
    assert!(heap.stats().held_bytes > 0);
    assert_eq!(heap.validate().unwrap_err().fault(), Fault::LanesInUse(1));
    drop(many(&heap, 100, 1000));

    let () = wake.send(()).unwrap();
    owner.join().unwrap();
    heap.trim();
    assert_empty_and_valid(&heap);
    assert_eq!(heap.stats().held_bytes, 0);
}

#[test]
fn lanes_wait_for_their_owner_without_barriers() {
    refused_from_the_start(refuse_barriers, lanes_wait_for_their_owner);
}

#[test]
fn lanes_wait_for_their_owner_once_barriers_are_refused() {
    refused_after_load(refuse_barriers, lanes_wait_for_their_owner);
}

#[test]
fn a_sleeping_thread_does_not_keep_an_area_without_barriers() {
    refused_from_the_start(refuse_barriers, || {
        let heap = Heap::builder().area(dirty_area(MIB)).build().unwrap();
        let worker = heap.clone();
        let ((), _waker) = then_sleep(move || drop(Block::new(&worker, 100)));
        // SAFETY: the heap has no block.
        unsafe { heap.destroy() }.unwrap();
    });
}

#[test]
fn everything_works_together_without_barriers() {
    refused_from_the_start(refuse_barriers, soak::briefly);
}

#[test]
fn everything_works_together_once_barriers_are_refused() {
    refused_after_load(refuse_barriers, soak::briefly);
}

#[test]
fn everything_works_together_without_madvise() {
    refused_from_the_start(refuse_madvise, soak::briefly);
}

fn trimmed_memory_is_zeroed_when_reused() {
    let heap = Heap::new().unwrap();
    for size in SIZES {
        drop(many(&heap, 8, size));
        heap.trim();
        assert_eq!(heap.stats().held_bytes, 0);
        Block::zeroed_by(bytes(size), |layout| heap.alloc_zeroed(layout)).unwrap();
    }
    assert_empty_and_valid(&heap);
}

#[test]
fn memory_that_could_not_be_purged_is_not_taken_for_zero() {
    refused_from_the_start(refuse_madvise, trimmed_memory_is_zeroed_when_reused);
}

#[test]
fn a_purge_that_only_reports_success_is_not_trusted() {
    in_child(|| {
        // Purges that worked say nothing of later ones.
        trimmed_memory_is_zeroed_when_reused();
        ignore_system_call(libc::SYS_madvise);
        trimmed_memory_is_zeroed_when_reused();
    });
}
