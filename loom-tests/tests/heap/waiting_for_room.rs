//! A waiter against each way of making room. One that misses its wake-up deadlocks the model.

use super::*;

fn wait(heap: &Heap, size: usize) {
    Block::written(rig::wait_for_room(heap, size)).free();
}

/// Waits on another thread while this one makes room and then sleeps, with whatever lane it has.
fn wait_beside(heap: &Heap, size: usize, make_room: impl FnOnce()) {
    let waiter = spawn_with(heap, move |heap| wait(heap, size));
    make_room();
    waiter.join().unwrap();
}

#[test]
fn a_free_that_closes_a_page() {
    check(3, || {
        let heap = limited(5);
        let block = Block::new(&heap, LARGE);
        wait_beside(&heap, LARGE, || block.free());
    });
}

#[test]
fn a_free_that_leaves_its_page_open() {
    check(2, || {
        let heap = limited(1);
        let [first, second] = unleased(&heap, HALF);
        wait_beside(&heap, HALF, || first.free());
        second.free();
    });
}

#[test]
fn a_free_into_a_lanes_cache() {
    check(2, || {
        let heap = limited(5);
        let block = Block::new(&heap, SMALL);
        wait_beside(&heap, LARGE, || block.free());
    });
}

#[test]
fn a_free_whose_lane_has_the_only_page_with_room() {
    check(2, || {
        let heap = limited(6);
        let ([first, second], rest) = (blocks(&heap, SMALL), Block::new(&heap, LARGE));
        wait_beside(&heap, SMALL, || first.free());
        free_all([second, rest]);
    });
}

#[test]
fn a_lane_that_would_start_to_cache() {
    check(1, || {
        let heap = limited(5);
        let block = Block::new(&heap, SMALL);
        heap.trim();
        wait_beside(&heap, LARGE, || {
            loom::thread::yield_now();
            // The waiter may have the page for a moment.
            let more = [(); 2].map(|()| heap.alloc(layout(SMALL)).ok().map(Block::written));
            free_all(more.into_iter().flatten());
            block.free();
        });
    });
}

#[test]
fn a_free_in_another_heap_under_the_same_limit() {
    check(2, || {
        let outer = limited(5);
        let [ours, theirs] = [(); 2].map(|()| Heap::builder().within(&outer).build().unwrap());
        let block = Block::new(&theirs, LARGE);
        wait_beside(&ours, LARGE, || block.free());
    });
}

#[test]
fn a_block_that_shrinks() {
    check(2, || {
        let heap = limited(10);
        let (block, mut rest) = (Block::new(&heap, 2 * LARGE), None);
        wait_beside(&heap, LARGE, || rest = Some(block.resize(LARGE)));
        rest.unwrap().free();
    });
}

#[test]
fn a_limit_that_rises() {
    check(3, || {
        let heap = limited(5);
        let block = Block::new(&heap, LARGE);
        wait_beside(&heap, LARGE, || {
            // loom does not see the limit, and so would not try the waiter first.
            loom::thread::yield_now();
            heap.set_limit(Some(2 * LARGE));
        });
        block.free();
    });
}
