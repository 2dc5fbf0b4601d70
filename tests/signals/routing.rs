//! Which heap is the default inside `signal::scope`.

use std::{panic, thread};

use tenure::{Heap, signal};

use crate::blocks::*;
use crate::support::in_child;

fn for_signals(shared: bool) -> Heap {
    Heap::builder()
        .for_signals(true)
        .shared(shared)
        .build()
        .unwrap()
}

#[track_caller]
fn assert_routed_to(heap: &Heap) {
    assert!(heap.contains(signal::scope(|| Block::in_default_heap(8)).ptr()));
}

#[test]
fn without_a_signal_heap_the_standard_heap_serves() {
    in_child(|| {
        Heap::new()
            .unwrap()
            .enter(|| assert_routed_to(Heap::standard()))
    });
}

#[test]
fn the_newest_signal_heap_serves_while_it_has_a_handle() {
    in_child(|| {
        let mut heaps = vec![for_signals(true), for_signals(true), for_signals(true)];
        // A heap's age does not follow from the place of its record.
        heaps.remove(0);
        heaps.push(for_signals(true));
        let _keeps_the_memory = Block::new(&heaps[2], 8);
        let _plain = Heap::new().unwrap();
        while let Some(newest) = heaps.pop() {
            assert_routed_to(&newest);
        }
        assert_routed_to(Heap::standard());
    });
}

#[test]
fn an_entered_signal_heap_comes_first() {
    in_child(|| {
        let (older, newer) = (for_signals(true), for_signals(false));
        older.enter(|| assert_routed_to(&older));
        Heap::new().unwrap().enter(|| assert_routed_to(&newer));
    });
}

#[test]
fn an_unshared_signal_heap_comes_first_on_its_own_thread_only() {
    in_child(|| {
        let (_older, mine, shared) = (for_signals(false), for_signals(false), for_signals(true));
        assert_routed_to(&mine);
        thread::spawn(move || assert_routed_to(&shared))
            .join()
            .unwrap();
    });
}

#[test]
fn the_next_signal_heap_serves_when_another_thread_ends_the_newest() {
    in_child(|| {
        let shared = for_signals(true);
        let mut heaps = vec![for_signals(false), for_signals(false), for_signals(false)];
        while let Some(newest) = heaps.pop() {
            assert_routed_to(&newest);
            // This takes the record that the other has left.
            let replace = move || {
                // SAFETY: the heap has no live block.
                assert!(unsafe { newest.destroy() }.is_ok());
                for_signals(false)
            };
            std::mem::forget(thread::spawn(replace).join().unwrap());
        }
        assert_routed_to(&shared);
    });
}

#[test]
fn scope_in_names_the_heap_and_the_default_comes_back() {
    in_child(|| {
        let (_routed, chosen, entered) = (
            for_signals(true),
            Heap::new().unwrap(),
            Heap::new().unwrap(),
        );
        entered.enter(|| {
            assert!(chosen.contains(signal::scope_in(&chosen, || Block::in_default_heap(8)).ptr()));
            panic::catch_unwind(|| signal::scope(|| panic::resume_unwind(Box::new(()))))
                .unwrap_err();
            assert!(entered.contains(Block::in_default_heap(8).ptr()));
        });
    });
}

#[test]
fn a_scope_keeps_its_heap_when_the_last_handle_goes() {
    in_child(|| {
        let parent = Heap::new().unwrap();
        let heap = Heap::builder()
            .for_signals(true)
            .within(&parent)
            .build()
            .unwrap();
        signal::scope(|| {
            drop(heap);
            drop(SIZES.map(Block::in_default_heap));
        });
        signal::run_deferred();
        assert_eq!(parent.stats().held_bytes, 0);
    });
}
