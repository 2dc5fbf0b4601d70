//! `trim` against the thread that a lane is bound to.

use crate::*;

#[test]
fn meets_the_owner_allocating() {
    check(2, || {
        let heap = new_heap();
        let first = Block::new(&heap, SMALL);
        let taker = spawn_with(&heap, Heap::trim);
        let second = Block::new(&heap, SMALL);
        let third = in_one_step(|| Block::new(&heap, SMALL));
        taker.join().unwrap();
        assert_live(&heap, 3);
        free_all([first, second, third]);
    });
}

#[test]
fn meets_the_owner_freeing() {
    check(2, || {
        let heap = new_heap();
        let [first, second, overflowing] = blocks(&heap, MEDIUM);
        first.free();
        let taker = spawn_with(&heap, Heap::trim);
        free_all([second, overflowing]);
        taker.join().unwrap();
        assert_live(&heap, 0);
    });
}

#[test]
fn meets_the_owner_binding_it() {
    check(2, || {
        let heap = new_heap();
        let [old] = unleased(&heap, SMALL);
        let taker = spawn_with(&heap, Heap::trim);
        let [cold, hot] = blocks(&heap, SMALL);
        taker.join().unwrap();
        assert_live(&heap, 3);
        free_all([old, cold, hot]);
    });
}

#[test]
fn meets_the_owner_moving_on_to_another_lane() {
    check(2, || {
        let (heap, other) = (new_heap(), new_heap());
        let [elsewhere] = unleased(&other, SMALL);
        let first = Block::new(&heap, SMALL);
        let taker = spawn_with(&heap, Heap::trim);
        let second = Block::new(&heap, SMALL);
        elsewhere.free();
        taker.join().unwrap();
        free_all([first, second]);
    });
}

#[test]
fn meets_the_owner_binding_another_lane() {
    check(2, || {
        let (heap, other) = (new_heap(), new_heap());
        let first = Block::new(&heap, SMALL);
        let taker = spawn_with(&heap, Heap::trim);
        let (second, elsewhere) = (Block::new(&heap, SMALL), Block::new(&other, SMALL));
        taker.join().unwrap();
        free_all([first, second, elsewhere]);
    });
}

#[test]
fn meets_a_second_taker_and_a_new_binding() {
    check(1, || {
        let heap = new_heap();
        let first = Block::new(&heap, SMALL);
        let takers = [(); 2].map(|()| spawn_with(&heap, Heap::trim));
        let [second, third] = [(); 2].map(|()| in_one_step(|| Block::new(&heap, SMALL)));
        join_all(takers);
        free_all([first, second, third]);
    });
}
