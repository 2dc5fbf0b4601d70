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
        let next = spawn_with(&heap, |heap| Block::new(heap, SMALL));
        rig::exit_thread();
        let new = next.join().unwrap();
        INHERITED.note(census().lanes == 1);
        assert_live(&heap, 2);
        free_all([old, new]);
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
