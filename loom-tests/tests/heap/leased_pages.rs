//! Frees into a page that another thread's lane leases.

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
fn from_two_threads_meet_an_owner_that_gives_the_page_up() {
    check(2, || {
        let heap = new_heap();
        let [first, second, kept] = blocks(&heap, SMALL);
        let freers = [first, second].map(|block| spawn(move || block.free()));
        rig::exit_thread();
        join_all(freers);
        assert_live(&heap, 1);
        kept.free();
    });
}

#[test]
fn meet_the_free_that_leases_a_full_page() {
    check(2, || {
        let heap = new_heap();
        let [theirs, ours] = unleased(&heap, HALF);
        // A hot class, whose bin has no room.
        let [cold, hot] = blocks(&heap, HALF);
        rig::fill_bins(&heap);
        let freer = spawn(move || theirs.free());
        ours.free();
        freer.join().unwrap();
        heap.trim();
        assert_live(&heap, 2);
        assert_eq!(heap.stats().held_bytes, 2 * HALF);
        free_all([cold, hot]);
    });
}

#[test]
fn leave_lists_that_validate_can_follow() {
    check(2, || {
        let heap = new_heap();
        let [freed, kept] = blocks(&heap, SMALL);
        let freer = spawn(move || freed.free());
        // The freer may have the lease, and a scope does not wait for that.
        if let Err(finding) = tenure::signal::scope(|| heap.validate()) {
            assert_eq!(finding.fault(), Fault::LanesInUse(1));
        }
        freer.join().unwrap();
        kept.free();
    });
}
