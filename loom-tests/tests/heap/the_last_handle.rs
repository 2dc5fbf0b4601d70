//! A heap ends exactly once, with its last handle or its last block.

use crate::*;

#[test]
fn and_the_owners_last_free_end_the_heap_once() {
    for size in [SMALL, LARGE] {
        check(2, move || {
            let heap = new_heap();
            let block = Block::new(&heap, size);
            let dropper = spawn(move || drop(heap));
            block.free();
            dropper.join().unwrap();
            assert_every_heap_has_ended();
        });
    }
}

#[test]
fn and_a_remote_last_free_end_the_heap_once() {
    check(2, || {
        let heap = new_heap();
        let block = Block::new(&heap, SMALL);
        let freer = spawn(move || block.free());
        drop(heap);
        freer.join().unwrap();
        assert_every_heap_has_ended();
    });
}

#[test]
fn ends_the_heap_while_its_owner_sleeps() {
    check(2, || {
        let heap = new_heap();
        let block = Block::new(&heap, SMALL);
        let threads = [spawn(move || block.free()), spawn(move || drop(heap))];
        join_all(threads);
        assert_every_heap_has_ended();
    });
}

#[test]
fn sees_the_lane_that_another_handle_bound() {
    check(2, || {
        let heap = new_heap();
        let other = spawn_with(&heap, |_| {});
        Block::new(&heap, SMALL).free();
        drop(heap);
        other.join().unwrap();
        assert_every_heap_has_ended();
    });
}

#[test]
fn meets_a_free_that_gets_a_lane() {
    for is_parked in [false, true] {
        check(1, move || {
            let (heap, other) = (limited(64), new_heap());
            // With a record, the thread gets a parked lane at once, and a new one at its second free.
            Block::new(&other, SMALL).free();
            let [first, second] = match is_parked {
                true => spawn_with(&heap, |heap| blocks(heap, SMALL))
                    .join()
                    .unwrap(),
                false => unleased(&heap, SMALL),
            };
            let mut first = Some(first);
            free_all(first.take_if(|_| !is_parked));
            let dropper = spawn(move || drop(heap));
            second.free();
            dropper.join().unwrap();
            spawn(move || free_all(first)).join().unwrap();
            assert_eq!(census().heaps, 1);
        });
    }
}

#[test]
fn meets_a_realloc_that_adds_a_page() {
    check(2, || {
        let heap = new_heap();
        let block = Block::new(&heap, SMALL);
        let resizer = spawn(move || block.resize(LARGE).free());
        drop(heap);
        resizer.join().unwrap();
        assert_every_heap_has_ended();
    });
}

#[test]
fn meets_the_owner_reallocating() {
    check(2, || {
        let heap = new_heap();
        let (block, cached) = (Block::new(&heap, SMALL / 4), Block::new(&heap, SMALL));
        cached.free();
        let dropper = spawn(move || drop(heap));
        let moved = block.resize(SMALL);
        dropper.join().unwrap();
        spawn(move || moved.free()).join().unwrap();
        assert_every_heap_has_ended();
    });
}

#[test]
fn meets_the_owner_calling_another_heap() {
    for succeeds in [true, false] {
        check(2, move || {
            // The first and the third share a slot of the thread's table.
            let [heap, between, other] = [(); 3].map(|()| new_heap());
            drop(between);
            other.fail_after(Some(succeeds.into()));
            Block::new(&heap, SMALL).free();
            let dropper = spawn(move || drop(heap));
            let block = other.alloc(layout(SMALL)).map(Block::written);
            dropper.join().unwrap();
            assert_eq!((census().heaps, block.is_ok()), (1, succeeds));
            free_all(block);
        });
    }
}

#[test]
fn meets_a_report() {
    static REPORTED: Outcomes = Outcomes::new();
    check(2, || {
        // The report finds this record while it is being used again.
        drop(new_heap());
        let builder = spawn(|| Block::new(&new_heap(), LARGE).free());
        REPORTED.note(rig::reported_heaps() == 1);
        builder.join().unwrap();
        assert_every_heap_has_ended();
    });
    REPORTED.assert_both("the report showed the heap");
}

#[test]
fn meets_a_search_by_name_and_the_records_next_heap() {
    static FOUND: Outcomes = Outcomes::new();
    check(2, || {
        let heap = new_heap();
        let find = rig::finder(&heap);
        let builder = spawn(move || {
            drop(heap);
            Heap::builder().limit(1).build().unwrap()
        });
        let limit = find().map(|heap| heap.limit());
        assert_eq!(limit.flatten(), None, "the search found the next heap");
        FOUND.note(limit.is_some());
        drop(builder.join().unwrap());
        assert_every_heap_has_ended();
    });
    FOUND.assert_both("the search found the heap");
}
