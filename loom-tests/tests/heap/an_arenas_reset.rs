//! An arena's pages against frees from other threads.

use crate::*;

fn arena() -> Arena {
    Arena::new_in(&new_heap())
}

#[test]
fn reuses_a_page_only_after_its_remote_free() {
    static REUSED: Outcomes = Outcomes::new();
    check(2, || {
        let mut arena = arena();
        let escaped = arena.eval(Block::from_default_heap);
        let address = escaped.0;
        let freer = spawn(move || escaped.free());
        arena.reset();
        let next = arena.eval(Block::from_default_heap);
        REUSED.note(next.0 == address);
        freer.join().unwrap();
        let stats = arena.stats();
        assert_eq!((stats.pages, stats.escaped_pages), (1, 0));
        next.free();
    });
    REUSED.assert_both("the next frame got the same address");
}

#[test]
fn at_its_drop_leaves_the_page_to_the_last_free() {
    check(2, || {
        let arena = arena();
        let escaped = [(); 2].map(|()| arena.eval(Block::from_default_heap));
        let freers = escaped.map(|block| spawn(move || block.free()));
        drop(arena);
        join_all(freers);
        assert_every_heap_has_ended();
    });
}
