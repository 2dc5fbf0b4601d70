//! Fibers inside `Arena::eval`.

use std::hint::black_box;
use std::ptr;
use std::sync::Arc;

use tenure::{Arena, Finalization, ForeignPtr, Heap};

use crate::support::within;
use crate::{Fiber, allocates_in, elsewhere};

#[test]
fn the_current_heap_under_an_arena_is_one_that_is_still_entered() {
    within(|| {
        let heap = Heap::new().unwrap();
        let below = Fiber::start(move |pause| heap.enter(|| pause.suspend(())));
        Arena::new_in(Heap::standard()).eval(|| {
            assert_ne!(&Heap::current(), Heap::standard());
            below.finish();
            assert_eq!(&Heap::current(), Heap::standard());
        });
        assert!(allocates_in(Heap::standard()));
    });
}

#[test]
fn evals_end_in_the_order_in_which_they_began() {
    within(|| {
        let parent = Heap::new().unwrap();
        let fibers = [(); 3].map(|()| {
            let mut arena = Arena::new_in(&parent);
            Fiber::start(move |pause| {
                let kept = arena.eval(|| (pause.suspend(()), "kept".to_owned()).1);
                arena.reset();
                assert_eq!(kept, "kept");
            })
        });
        fibers.into_iter().for_each(Fiber::finish);
        assert!(allocates_in(Heap::standard()));
        assert_eq!(parent.stats().held_bytes, 0);
    });
}

#[test]
fn an_arena_that_moves_inside_an_eval_keeps_its_values_and_objects() {
    within(|| {
        let (parent, witness) = (Heap::new().unwrap(), Arc::new(()));
        let (mut arena, seen) = (Arena::new_in(&parent), Arc::clone(&witness));
        let fiber = Fiber::start(move |pause| {
            let before = arena.alloc((Arc::clone(&seen), 1));
            let object = arena.eval(|| {
                let object = ForeignPtr::with_finalizer(Arc::clone(&seen), drop);
                pause.suspend(());
                assert_eq!((before.1, *arena.alloc(2)), (1, 2));
                object
            });
            arena.reset();
            assert_eq!(Arc::strong_count(&seen), 3);
            assert_eq!(arena.finalize_all().unwrap(), Finalization::Done);
            assert!(object.get().is_err());
        });
        fiber.finish_elsewhere();
        assert_eq!(Arc::strong_count(&witness), 1);
        assert!(allocates_in(Heap::standard()));
        tenure::signal::run_deferred();
        assert_eq!(parent.stats().held_bytes, 0);
    });
}

#[test]
fn a_moved_arena_takes_its_values_from_other_pages_than_the_old_threads_blocks() {
    const SLICE: usize = 16 << 10;
    within(|| {
        let (sender, values) = std::sync::mpsc::sync_channel(1);
        let arena = Arena::new();
        let mut fiber = Fiber::start(move |pause| {
            arena.eval(|| {
                pause.suspend(());
                sender.send(ptr::from_mut(arena.alloc(1)).addr()).unwrap();
                pause.suspend(());
            });
        });
        let fiber = elsewhere(|| (fiber.step(), fiber).1);
        let block = black_box(Box::new(1));
        let value = values.recv().unwrap();
        assert_ne!(ptr::from_ref(&*block).addr() / SLICE, value / SLICE);
        fiber.finish();
    });
}
