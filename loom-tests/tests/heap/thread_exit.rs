//! A thread's lanes at its exit.

use crate::*;

#[test]
fn strands_no_remote_free() {
    check(2, || {
        let heap = new_heap();
        let [remote, cached] = blocks(&heap, SMALL);
        cached.free();
        let freer = spawn(move || remote.free());
        rig::exit_thread();
        freer.join().unwrap();
        assert_eq!(heap.stats().held_bytes, 0);
    });
}

#[test]
fn hands_the_lane_to_the_next_thread() {
    static INHERITED: Outcomes = Outcomes::new();
    check(2, || {
        let heap = new_heap();
        let old = Block::new(&heap, SMALL);
        let next = spawn_with(&heap, |heap| blocks(heap, SMALL));
        rig::exit_thread();
        let [cold, hot] = next.join().unwrap();
        INHERITED.note(census().lanes == 1);
        assert_live(&heap, 3);
        free_all([old, cold, hot]);
    });
    INHERITED.assert_both("the second thread got the first one's lane");
}

#[test]
fn and_a_taker_do_not_both_get_the_lane() {
    check(2, || {
        let heap = new_heap();
        Block::new(&heap, SMALL).free();
        let taker = spawn_with(&heap, Heap::trim);
        rig::exit_thread();
        taker.join().unwrap();
        assert_eq!(heap.stats().held_bytes, 0);
    });
}

/// A heap whose one free slice a lane may lease, and the block that takes the rest.
fn tight_heap() -> (Heap, Block) {
    let heap = limited(6);
    let ballast = Block::new(&heap, LARGE);
    (heap, ballast)
}

#[test]
fn fails_no_allocation_that_needs_the_lanes_slices() {
    check(2, || {
        let (heap, ballast) = tight_heap();
        Block::new(&heap, SMALL).free();
        let next = spawn_with(&heap, |heap| Block::new(heap, QUARTER));
        rig::exit_thread();
        free_all([next.join().unwrap(), ballast]);
        assert_eq!(heap.stats().held_bytes, 0);
    });
}

#[test]
fn fails_no_allocation_that_needs_the_lanes_blocks() {
    check(2, || {
        let (heap, ballast) = tight_heap();
        let old = Block::new(&heap, SMALL);
        let next = spawn_with(&heap, |heap| Block::new(heap, SMALL));
        rig::exit_thread();
        let new = next.join().unwrap();
        assert_live(&heap, 3);
        free_all([old, new, ballast]);
    });
}

#[test]
fn shows_the_lanes_stock_to_whoever_adopts_it() {
    check(2, || {
        let heap = Heap::builder().limit(1 << 20).build().unwrap();
        let first = Block::new(&heap, SMALL);
        let next = spawn_with(&heap, |heap| Block::new(heap, SMALL).free());
        first.free();
        rig::exit_thread();
        next.join().unwrap();
        assert_live(&heap, 0);
    });
}

#[test]
fn parks_no_lane_of_a_heap_that_loses_its_last_handle() {
    check(3, || {
        let heap = limited(64);
        Block::new(&heap, SMALL).free();
        let dropper = spawn(move || drop(heap));
        rig::exit_thread();
        dropper.join().unwrap();
        assert_every_heap_has_ended();
    });
}

#[test]
fn an_inner_heaps_lane_is_adopted_once() {
    check(2, || {
        let (parent, ballast) = tight_heap();
        let child = Heap::builder().within(&parent).build().unwrap();
        Block::new(&child, SMALL).free();
        rig::exit_thread();
        let reader = spawn_with(&parent, |parent| _ = parent.stats());
        let trimmer = spawn_with(&child, Heap::trim);
        join_all([reader, trimmer]);
        free_all([Block::new(&parent, QUARTER), ballast]);
    });
}
