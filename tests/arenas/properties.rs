//! Random frames: no overlap, every alignment, and statistics that add up.

use std::alloc::Layout;
use std::slice;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use tenure::{Arena, ForeignPtr, Ptr};

use crate::arena_in_own_heap;

#[derive(Clone, Copy, Debug)]
enum Step {
    Borrow(Layout),
    Owe,
    Object,
    Capture(Layout),
    Grow(usize, usize),
    Free(usize, bool),
    Reset,
    Shrink,
}

fn layouts(most_align_bits: u32) -> impl Strategy<Value = Layout> {
    let size = prop_oneof![6 => 0..200_usize, 2 => 0..5000_usize, 1 => 0..70_000_usize];
    let align_bits = prop_oneof![8 => 0..5_u32, 1 => 0..=most_align_bits];
    (size, align_bits).prop_map(|(size, bits)| Layout::from_size_align(size, 1 << bits).unwrap())
}

fn runner() -> TestRunner {
    let config = Config {
        cases: 60,
        failure_persistence: None,
        ..Config::default()
    };
    TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha))
}

/// Bytes that were filled with one value, which an overlap would change.
struct Filled(Ptr<u8>, Layout, u8);

impl Filled {
    fn new(start: Ptr<u8>, layout: Layout, fill: u8) -> Self {
        assert_eq!(start.addr() % layout.align(), 0);
        // SAFETY: the caller has just allocated these bytes.
        unsafe { start.as_raw().write_bytes(fill, layout.size()) };
        Self(start, layout, fill)
    }

    fn check(&self) {
        // SAFETY: the test drops a `Filled` before its bytes go.
        let bytes = unsafe { slice::from_raw_parts(self.0.as_raw(), self.1.size()) };
        assert!(bytes == vec![self.2; bytes.len()]);
    }

    fn free(self) {
        self.check();
        // SAFETY: only captured blocks are freed, once.
        unsafe { tenure::free(self.0) };
    }
}

fn run(steps: &[Step]) {
    let (mut arena, heap) = arena_in_own_heap();
    let (mut borrowed, mut captured) = (Vec::<Filled>::new(), Vec::<Filled>::new());
    let (mut slots, mut least_storage) = (0, 0);
    for (&step, fill) in steps.iter().zip((1..=u8::MAX).cycle()) {
        match step {
            Step::Borrow(layout) => {
                borrowed.push(Filled::new(
                    arena.try_alloc_layout(layout).unwrap().into(),
                    layout,
                    fill,
                ));
                least_storage += layout.size();
            }
            Step::Owe => {
                arena.alloc(Box::new(fill));
                slots += 1;
            }
            Step::Object => {
                arena.eval(|| ForeignPtr::new(fill));
                slots += 1;
            }
            Step::Capture(layout) => {
                captured.push(Filled::new(
                    arena.eval(|| tenure::alloc(layout)).unwrap(),
                    layout,
                    fill,
                ));
                least_storage += layout.size();
            }
            Step::Grow(which, by) if !captured.is_empty() => {
                let old = captured.remove(captured.len() - 1 - which % captured.len());
                let layout = Layout::from_size_align(old.1.size() + by, old.1.align()).unwrap();
                // SAFETY: the block is live, and `old` is not used through its old address again.
                let start = arena
                    .eval(|| unsafe { tenure::realloc(old.0, layout) })
                    .unwrap();
                Filled(start, old.1, old.2).check();
                captured.push(Filled::new(start, layout, fill));
            }
            Step::Free(which, is_inside) if !captured.is_empty() => {
                let block = captured.swap_remove(which % captured.len());
                if is_inside {
                    arena.eval(|| block.free())
                } else {
                    block.free()
                }
            }
            Step::Grow(..) | Step::Free(..) => {}
            Step::Reset | Step::Shrink => {
                borrowed.drain(..).for_each(|value| value.check());
                if matches!(step, Step::Reset) {
                    arena.reset()
                } else {
                    arena.shrink()
                }
                (slots, least_storage) = (0, 0);
                let stats = arena.stats();
                assert_eq!(stats.used_storage, 0);
                assert!(
                    stats.escaped_pages <= captured.len()
                        && (stats.escaped_pages > 0) != captured.is_empty()
                );
            }
        }
        let stats = arena.stats();
        assert_eq!(stats.live_objects, slots);
        assert_eq!(stats.total_objects, stats.live_objects + stats.free_objects);
        assert_eq!(stats.total_storage, stats.used_storage + stats.free_storage);
        assert!(least_storage <= stats.used_storage && stats.used_storage <= stats.peak_storage);
        assert!(stats.pages >= 1 && stats.total_storage <= heap.stats().held_bytes);
    }
    borrowed.iter().for_each(Filled::check);
    drop(arena);
    captured.into_iter().for_each(Filled::free);
    assert_eq!(heap.stats().held_bytes, 0);
}

#[test]
fn random_frames_never_overlap_and_their_statistics_add_up() {
    let step = prop_oneof![
        8 => layouts(16).prop_map(Step::Borrow),
        3 => Just(Step::Owe),
        2 => Just(Step::Object),
        8 => layouts(16).prop_map(Step::Capture),
        3 => (0..2_usize, 0..3000_usize).prop_map(|(which, by)| Step::Grow(which, by)),
        8 => any::<(usize, bool)>().prop_map(|(which, is_inside)| Step::Free(which, is_inside)),
        1 => prop_oneof![3 => Just(Step::Reset), 1 => Just(Step::Shrink)],
    ];
    let outcome = runner().run(&vec(step, 1..150), |steps| {
        run(&steps);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn a_frame_fits_one_page_of_its_own_peaks() {
    let frame = |arena: &Arena, requests: &[(Layout, u8)]| {
        for &(layout, kind) in requests {
            match kind {
                0 => _ = arena.try_alloc_layout(layout).unwrap(),
                1 => _ = arena.alloc(Box::new(0)),
                // SAFETY: the block is not used.
                _ => arena.eval(|| unsafe { tenure::free(tenure::alloc(layout).unwrap()) }),
            }
        }
        arena.stats()
    };
    let outcome = runner().run(&vec((layouts(6), 0..3_u8), 1..600), |requests| {
        let peaks = frame(&Arena::new(), &requests);
        let reserved = Arena::with_capacity(peaks.peak_objects, peaks.peak_storage).unwrap();
        prop_assert_eq!(frame(&reserved, &requests).pages, 1);
        Ok(())
    });
    outcome.unwrap();
}
