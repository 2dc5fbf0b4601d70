//! Frees from outside a block's lane.

use crate::*;

#[test]
fn meet_an_owner_that_refills() {
    static REUSED: Outcomes = Outcomes::new();
    check(2, || {
        let heap = new_heap();
        let [first, second, third, fourth] = blocks(&heap, QUARTER);
        let freed = [first.0, second.0];
        let freer = spawn(move || free_all([first, second]));
        let fifth = Block::new(&heap, QUARTER);
        REUSED.note(freed.contains(&fifth.0));
        freer.join().unwrap();
        assert_live(&heap, 3);
        free_all([third, fourth, fifth]);
    });
    REUSED.assert_both("the owner reused a block that was freed remotely");
}

#[test]
fn from_two_threads_meet_an_owner_that_drains() {
    check(2, || {
        let heap = new_heap();
        let [first, second, kept] = blocks(&heap, SMALL);
        let freers = [first, second].map(|block| spawn(move || block.free()));
        let large = Block::new(&heap, LARGE);
        join_all(freers);
        assert_live(&heap, 2);
        free_all([kept, large]);
    });
}

#[test]
fn share_an_idle_lane() {
    check(2, || {
        let heap = new_heap();
        let [first, second] = blocks_of_an_idle_lane(&heap);
        let freer = spawn(move || first.free());
        second.free();
        freer.join().unwrap();
        assert_eq!(heap.stats().held_bytes, 0);
    });
}

#[test]
fn take_the_lane_when_its_backlog_grows() {
    check(2, || {
        let heap = new_heap();
        let (bulky, small) = (Block::new(&heap, BULKY), Block::new(&heap, SMALL));
        let freer = spawn(move || bulky.free());
        small.free();
        freer.join().unwrap();
        assert!(heap.stats().held_bytes < BULKY);
    });
}

#[test]
fn leave_lists_that_validate_can_follow() {
    check(2, || {
        let heap = new_heap();
        let [freed, kept] = blocks(&heap, SMALL);
        let freer = spawn(move || freed.free());
        // With the lane idle again, the freer may have it, and a scope does not wait for that.
        if let Err(finding) = tenure::signal::scope(|| heap.validate()) {
            assert_eq!(finding.fault(), Fault::LanesInUse(1));
        }
        freer.join().unwrap();
        kept.free();
    });
}
