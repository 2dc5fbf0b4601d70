//! Fibers inside `Heap::enter`.

use std::hint::black_box;
use std::mem;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use tenure::Heap;

use crate::support::{in_child, within};
use crate::{Fiber, allocates_in, elsewhere, pass_around};

/// A fiber that waits inside `heap`, and then drops its handle.
fn waiting_in(heap: Heap) -> Fiber {
    Fiber::start(move |pause| heap.enter(|| pause.suspend(())))
}

fn assert_default_is(heap: &Heap) {
    assert!(allocates_in(heap));
    assert_eq!(&Heap::current(), heap);
}

#[test]
fn the_default_is_the_newest_heap_that_is_still_entered() {
    #[derive(Clone, Copy, Debug)]
    enum Step {
        Enter,
        Finish(usize),
        Drop(usize),
        FinishElsewhere(usize),
    }

    let step = prop_oneof![
        3 => Just(Step::Enter),
        1 => any::<usize>().prop_map(Step::Finish),
        1 => any::<usize>().prop_map(Step::Drop),
        1 => any::<usize>().prop_map(Step::FinishElsewhere),
    ];
    let play = |steps: Vec<Step>| {
        let mut open: Vec<(Heap, Fiber)> = Vec::with_capacity(steps.len());
        for step in steps {
            let count = open.len();
            match step {
                Step::Enter => {
                    let heap = Heap::new().unwrap();
                    open.push((heap.clone(), waiting_in(heap)));
                }
                _ if count == 0 => {}
                Step::Finish(index) => open.remove(index % count).1.finish(),
                Step::Drop(index) => drop(open.remove(index % count)),
                Step::FinishElsewhere(index) => open.remove(index % count).1.finish_elsewhere(),
            }
            assert_default_is(open.last().map_or(Heap::standard(), |(heap, _)| heap));
        }
        drop(open);
        assert_default_is(Heap::standard());
        Ok(())
    };
    let histories = prop::collection::vec(step, 1..80).boxed();
    let config = Config {
        cases: 40,
        failure_persistence: None,
        ..Config::default()
    };
    let seeded = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    (TestRunner::new_with_rng(config, seeded).run(&histories, play)).unwrap();
}

#[test]
fn a_thread_with_warm_caches_leaves_a_heap_that_its_fiber_left_elsewhere() {
    within(|| {
        let heap = Heap::new().unwrap();
        let mut fiber = waiting_in(heap.clone());
        let (to_helper, go) = std::sync::mpsc::sync_channel(1);
        let helper = std::thread::spawn(move || go.recv().map(|()| fiber.step()));
        assert!(allocates_in(&heap));
        to_helper.send(()).unwrap();
        assert_eq!(helper.join().unwrap(), Ok(true));
        assert!(allocates_in(Heap::standard()));
    });
}

#[test]
fn a_heap_that_was_left_elsewhere_can_be_destroyed() {
    within(|| {
        let heap = Heap::new().unwrap();
        waiting_in(heap.clone()).finish_elsewhere();
        // SAFETY: no block of the heap is live.
        unsafe { heap.destroy() }.unwrap();
    });
}

#[test]
fn a_fiber_outlives_the_thread_that_entered() {
    within(|| {
        let heap = Heap::new().unwrap();
        let inner = heap.clone();
        let fiber = elsewhere(move || waiting_in(inner));
        let own = Heap::new().unwrap();
        own.enter(|| {
            fiber.finish();
            assert_default_is(&own);
        });
        // SAFETY: no block of the heap is live.
        unsafe { heap.destroy() }.unwrap();
    });
}

#[test]
fn a_leaked_fiber_keeps_its_own_heap_and_no_other() {
    within(|| {
        let (outer, leaked) = (Heap::new().unwrap(), Heap::new().unwrap());
        outer.enter(|| mem::forget(waiting_in(leaked.clone())));
        assert_default_is(&leaked);
        // SAFETY: no block of the heap is live.
        unsafe { outer.destroy() }.unwrap();
    });
}

#[test]
fn heaps_of_fibers_that_always_finish_elsewhere_do_not_pile_up() {
    in_child(|| {
        const COUNT: usize = 4000;
        let heaps: Vec<_> = (0..COUNT).map(|_| Heap::new().unwrap()).collect();
        let heaps: Vec<_> = heaps
            .into_iter()
            .map(Some)
            .map(std::sync::Mutex::new)
            .collect();
        let alive = || tenure::usage().heaps.len();
        let others = alive() - COUNT;
        pass_around(COUNT, 20, |number| {
            if number == COUNT - 1 {
                assert!(alive() < others + 200, "{} heaps are alive", alive());
            }
            let heap = heaps[number].lock().unwrap().take().unwrap();
            Fiber::start(move |pause| {
                heap.enter(|| {
                    let kept = black_box(vec![number; 30]);
                    pause.suspend(());
                    assert_eq!(kept, [number; 30]);
                });
            })
        });
    });
}

#[test]
fn nor_do_they_pile_up_inside_an_enter_around_each_resume() {
    in_child(|| {
        let outer = Heap::new().unwrap();
        let before = tenure::usage().heaps.len();
        for _ in 0..100 {
            let heap = Heap::new().unwrap();
            outer.enter(|| waiting_in(heap)).finish_elsewhere();
        }
        assert!(tenure::usage().heaps.len() < before + 5);
    });
}

#[test]
fn a_heap_that_was_left_elsewhere_can_be_destroyed_inside_another() {
    within(|| {
        let heap = Heap::new().unwrap();
        waiting_in(heap.clone()).finish_elsewhere();
        // SAFETY: no block of the heap is live.
        Heap::standard().enter(|| unsafe { heap.destroy() }.unwrap());
    });
}
