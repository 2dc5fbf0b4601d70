//! Pages that no lane leases, under threads that have no lane.

use crate::*;

/// Runs a model whose first thread never gets a lane.
fn check_cold(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    check(preemptions, move || {
        rig::exit_thread();
        model();
    });
}

fn spawn_cold<T: 'static>(heap: &Heap, body: impl FnOnce(&Heap) -> T + 'static) -> JoinHandle<T> {
    spawn_with(heap, |heap| {
        rig::exit_thread();
        body(heap)
    })
}

#[test]
fn give_two_threads_different_blocks() {
    check_cold(3, || {
        let heap = new_heap();
        let [kept, freed] = blocks(&heap, SMALL);
        freed.free();
        let other = spawn_cold(&heap, |heap| Block::new(heap, SMALL));
        let ours = Block::new(&heap, SMALL);
        let theirs = other.join().unwrap();
        assert_ne!(ours.0, theirs.0);
        assert_live(&heap, 3);
        free_all([kept, ours, theirs]);
    });
}

/// The first free lists the page, which the second may close, and so end the heap.
#[test]
fn end_with_their_heap_at_the_last_of_two_frees() {
    check_cold(3, || {
        let heap = new_heap();
        let [first, second] = blocks(&heap, HALF);
        // The search pops the full page.
        Block::new(&heap, HALF).free();
        drop(heap);
        let freer = spawn(move || first.free());
        second.free();
        freer.join().unwrap();
        assert_every_heap_has_ended();
    });
}

#[test]
fn stay_listed_if_a_free_meets_the_search_that_pops_them() {
    static REFUSED: Outcomes = Outcomes::new();
    check_cold(3, || {
        let heap = limited(1);
        let [kept, freed] = blocks(&heap, HALF);
        let freer = spawn(move || freed.free());
        let early = heap.alloc(layout(HALF)).map(Block::written);
        freer.join().unwrap();
        REFUSED.note(early.is_err());
        free_all([kept, early.unwrap_or_else(|_| Block::new(&heap, HALF))]);
    });
    REFUSED.assert_both("the allocation came before the free");
}

#[test]
fn give_their_record_back_once_if_a_search_meets_their_last_free() {
    check_cold(3, || {
        let heap = new_heap();
        let last = Block::new(&heap, SMALL);
        let freer = spawn(move || last.free());
        let next = Block::new(&heap, SMALL);
        freer.join().unwrap();
        let others = [Block::new(&heap, QUARTER), Block::new(&heap, HALF)];
        assert_eq!(census().pages, 3, "a record was lost, or serves two pages");
        assert_live(&heap, 3);
        free_all(others.into_iter().chain([next]));
    });
}

#[test]
fn are_not_taken_for_the_page_that_had_their_record() {
    check_cold(2, || {
        let heap = new_heap();
        let last = Block::new(&heap, HALF);
        let other = spawn_cold(&heap, move |heap| {
            in_one_step(|| {
                last.free();
                // A search pops the dead record, and the limit then refuses it a new page.
                heap.set_limit(Some(0));
                let _ = heap.alloc(layout(HALF)).map(Block).map(Block::free);
                heap.set_limit(None);
                Block::new(heap, SMALL)
            })
        });
        let ours = Block::new(&heap, HALF);
        // SAFETY: the block is live.
        assert_eq!(unsafe { tenure::usable_size(ours.0) }, HALF);
        free_all([other.join().unwrap(), ours]);
    });
}

#[test]
fn outlast_the_free_of_an_object_that_meets_destroy() {
    check_cold(3, || {
        let heap = new_heap();
        let object = ForeignPtr::new_in([0_u8; 900], &heap).unwrap();
        let destroyer = spawn(move || destroy(heap).err());
        drop(object);
        drop(destroyer.join().unwrap());
        assert_every_heap_has_ended();
    });
}
