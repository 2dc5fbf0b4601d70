//! What heaps and threads share beneath the lanes.

use crate::*;

#[test]
fn pass_from_heap_to_heap() {
    check(2, || {
        let use_a_heap = || Block::new(&new_heap(), LARGE).free();
        let other = spawn(use_a_heap);
        use_a_heap();
        other.join().unwrap();
        assert_every_heap_has_ended();
    });
}

#[test]
fn left_from_a_growth_step_go_to_one_thread() {
    check(2, || {
        let growth = Growth::By(2 * LARGE);
        let heap = Heap::builder().growth(growth).build().unwrap();
        let other = spawn_with(&heap, |heap| Block::new(heap, LARGE));
        let ours = Block::new(&heap, LARGE);
        let theirs = other.join().unwrap();
        assert!(ours.0.addr().abs_diff(theirs.0.addr()) >= LARGE);
        free_all([ours, theirs]);
    });
}
