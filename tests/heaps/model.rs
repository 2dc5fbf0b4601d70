//! Random calls against a model, with `validate` between the steps.

use std::alloc::Layout;
use std::thread;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use tenure::{AllocCause, AllocError, Checks, Growth, Heap, HeapBuilder};

use crate::blocks::*;

#[derive(Clone, Debug)]
enum Step {
    Alloc(Layout),
    AllocZeroed(Layout),
    /// Enough blocks of one size to fill pages.
    AllocMany(usize, usize),
    Realloc(Index, Layout),
    MoveIn(usize, Layout),
    Free(Index),
    FreeEveryOther {
        on_another_thread: bool,
    },
    Trim,
}

fn layout() -> impl Strategy<Value = Layout> {
    let size = prop_oneof![
        200 => 0..=256_usize,
        100 => 0..=8 * KIB,
        50 => 0..=70 * KIB,
        20 => 0..=2 * MIB,
        1 => 31 * MIB..=HUGE,
    ];
    let power = prop_oneof![12 => 0..=4_u32, 3 => 5..=14_u32, 1 => 15..=26_u32];
    (size, power).prop_map(|(size, power)| Layout::from_size_align(size, 1 << power).unwrap())
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => layout().prop_map(Step::Alloc),
        2 => layout().prop_map(Step::AllocZeroed),
        1 => (1..100_usize, 1..2000_usize).prop_map(|(count, size)| Step::AllocMany(count, size)),
        4 => (any::<Index>(), layout()).prop_map(|(which, layout)| Step::Realloc(which, layout)),
        1 => (0..5000_usize, layout()).prop_map(|(size, layout)| Step::MoveIn(size, layout)),
        5 => any::<Index>().prop_map(Step::Free),
        2 => any::<bool>().prop_map(|on_another_thread| Step::FreeEveryOther { on_another_thread }),
        1 => Just(Step::Trim),
    ]
}

/// What a kind of heap promises beyond the others.
#[derive(Clone, Copy, Default)]
struct Promises {
    zeroed: bool,
    /// The most that it holds, and how it refuses more.
    bound: Option<(usize, AllocCause)>,
}

struct Model {
    heap: Heap,
    promises: Promises,
    blocks: Vec<Block>,
}

impl Model {
    fn accept<T>(&self, outcome: Result<T, AllocError>) -> Option<T> {
        let refusal = self.promises.bound.map(|(_, cause)| cause);
        outcome
            .inspect_err(|error| assert_eq!(Some(error.cause()), refusal))
            .ok()
    }

    fn alloc(&mut self, layout: Layout) {
        let block = match self.promises.zeroed {
            true => Block::zeroed_by(layout, |layout| self.heap.alloc(layout)),
            false => Block::try_new(&self.heap, layout),
        };
        self.blocks.extend(self.accept(block));
    }

    fn apply(&mut self, step: Step) {
        let count = self.blocks.len();
        match step {
            Step::Alloc(layout) => self.alloc(layout),
            Step::AllocZeroed(layout) => {
                let block = Block::zeroed_by(layout, |layout| self.heap.alloc_zeroed(layout));
                self.blocks.extend(self.accept(block));
            }
            Step::AllocMany(count, size) => (0..count).for_each(|_| self.alloc(bytes(size))),
            Step::Realloc(..) | Step::Free(_) if count == 0 => {}
            Step::Realloc(which, layout) => {
                let block = self.blocks[which.index(count)].growing_zeroed(self.promises.zeroed);
                let outcome = block.resize(layout);
                self.accept(outcome);
            }
            Step::MoveIn(size, layout) => {
                let mut block = Block::new(Heap::standard(), size);
                if self.accept(block.move_to(&self.heap, layout)).is_some() {
                    self.blocks.push(block);
                }
            }
            Step::Free(which) => drop(self.blocks.swap_remove(which.index(count))),
            Step::FreeEveryOther { on_another_thread } => {
                let freed: Vec<_> = (0..count)
                    .step_by(2)
                    .rev()
                    .map(|at| self.blocks.swap_remove(at))
                    .collect();
                if on_another_thread {
                    thread::spawn(move || drop(freed)).join().unwrap();
                }
            }
            Step::Trim => self.heap.trim(),
        }
    }

    fn check(&self) {
        let before = self.heap.stats();
        self.heap.validate().unwrap();
        let mut spans: Vec<_> = self
            .blocks
            .iter()
            .map(|block| (block.addr(), block.usable_size()))
            .collect();
        spans.sort_unstable();
        assert!(
            spans
                .windows(2)
                .all(|pair| pair[0].0 + pair[0].1.max(1) <= pair[1].0)
        );
        assert!(
            self.blocks
                .iter()
                .all(|block| self.heap.contains(block.ptr()))
        );

        let usable: usize = spans.iter().map(|(_, size)| size).sum();
        for stats in [before, self.heap.stats()] {
            assert_eq!(stats.live_blocks, self.blocks.len());
            assert!(
                usable <= stats.live_bytes && stats.live_bytes <= stats.held_bytes,
                "{stats:?}"
            );
            assert!(stats.held_bytes <= stats.peak_held_bytes);
            assert!(
                self.promises
                    .bound
                    .is_none_or(|(most, _)| stats.peak_held_bytes <= most)
            );
        }
    }
}

fn follows_the_model(seed: u8, promises: Promises, builder: impl Fn() -> HeapBuilder) {
    let config = Config {
        cases: 24,
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    };
    let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
    // Checking disturbs the caches, so half of the runs do it less often.
    let runs = (
        prop::collection::vec(step(), 1..120),
        prop_oneof![Just(1), Just(25)],
    );
    let outcome = TestRunner::new_with_rng(config, rng).run(&runs, |(steps, interval)| {
        let mut model = Model {
            heap: builder().build().unwrap(),
            promises,
            blocks: Vec::new(),
        };
        for (index, step) in steps.into_iter().enumerate() {
            model.apply(step);
            if index % interval == 0 {
                model.check();
            }
        }
        model.blocks.clear();
        assert_empty_and_valid(&model.heap);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn a_plain_heap_follows_the_model() {
    follows_the_model(1, Promises::default(), Heap::builder);
}

#[test]
fn an_unchecked_unshared_heap_follows_the_model() {
    follows_the_model(2, Promises::default(), || {
        Heap::builder().checks(Checks::Off).shared(false)
    });
}

#[test]
fn a_fully_checked_heap_follows_the_model() {
    follows_the_model(3, Promises::default(), || {
        Heap::builder().checks(Checks::Full)
    });
}

#[test]
fn a_zeroed_retaining_heap_follows_the_model() {
    let promises = Promises {
        zeroed: true,
        bound: None,
    };
    follows_the_model(4, promises, || Heap::builder().zeroed(true).retain(true));
}

#[test]
fn a_limited_heap_follows_the_model() {
    let promises = Promises {
        zeroed: false,
        bound: Some((MIB, AllocCause::Limit)),
    };
    follows_the_model(5, promises, || {
        Heap::builder().limit(MIB).growth(Growth::By(100 * KIB))
    });
}

#[test]
fn a_fixed_heap_in_an_area_follows_the_model() {
    let promises = Promises {
        zeroed: true,
        bound: Some((MIB, AllocCause::Exhausted)),
    };
    follows_the_model(6, promises, || {
        Heap::builder()
            .area(dirty_area(MIB))
            .growth(Growth::Fixed)
            .zeroed(true)
    });
}

#[test]
fn a_heap_within_another_follows_the_model() {
    let parent = Heap::builder().initial(MIB).build().unwrap();
    follows_the_model(7, Promises::default(), || Heap::builder().within(&parent));
    assert_empty_and_valid(&parent);
}
