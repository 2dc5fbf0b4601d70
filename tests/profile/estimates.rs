//! How near the truth an estimate is at the default interval.
//!
//! A heap's draws follow from its serial, so a test in a process of its own always gets the same.

use std::{iter, thread};

use fastrand::Rng;
use tenure::{Heap, Profile, Ptr};

use crate::pprof::assert_near;
use crate::support::in_child;
use crate::*;

/// About 500 samples, for a standard error of 4.4%.
const HELD: usize = 256 * MIB;

fn sampled() -> Heap {
    let builder = Heap::builder().sample_every(Profile::DEFAULT_INTERVAL);
    builder.build().unwrap()
}

fn hold(bytes: usize, mut allocate: impl FnMut() -> Ptr<u8>) -> Vec<Ptr<u8>> {
    let mut held = 0;
    let next = || {
        (held < bytes)
            .then(&mut allocate)
            .inspect(|block| held += usable(block))
    };
    iter::from_fn(next).collect()
}

fn total(blocks: &[Ptr<u8>]) -> usize {
    blocks.iter().map(usable).sum()
}

#[test]
fn small_blocks() {
    in_child(|| {
        let heap = sampled();
        let blocks = hold(HELD, || first_site(&heap, 128));
        let profile = read(&heap);
        assert_eq!(profile.period, 512 * KIB);
        assert_near(profile.bytes_under("first_site"), HELD);
        assert_near(
            profile.stacks.iter().map(|stack| stack.blocks).sum(),
            blocks.len(),
        );
    });
}

#[test]
fn large_blocks_below_at_and_above_the_interval() {
    in_child(|| {
        for size in [80 * KIB, 512 * KIB, 3 * MIB] {
            let heap = sampled();
            hold(HELD, || first_site(&heap, size));
            assert_near(read(&heap).bytes(), heap.stats().live_bytes);
        }
    });
}

#[test]
fn mixed_sizes_from_sites_that_take_turns() {
    in_child(|| {
        let (heap, mut random) = (sampled(), Rng::with_seed(1));
        let mut truth = [0; 3];
        for _ in 0..1000 {
            truth[0] += total(&hold(HELD / 1000, || {
                first_site(&heap, random.usize(..1024))
            }));
            truth[1] += total(&hold(HELD / 1000, || {
                second_site(&heap, random.usize(..64 * KIB))
            }));
            truth[2] += usable(&third_site(&heap, random.usize(..MIB)));
        }
        let profile = read(&heap);
        for (site, truth) in iter::zip(["first_site", "second_site", "third_site"], truth) {
            assert_near(profile.bytes_under(site), truth);
        }
    });
}

#[test]
fn a_site_that_only_takes_what_another_has_just_freed() {
    in_child(|| {
        let heap = sampled();
        hold(HELD, || {
            let passing = first_site(&heap, 512);
            free(passing);
            let kept = second_site(&heap, 512);
            assert_eq!(kept, passing, "the block did not come from the bin");
            kept
        });
        let profile = read(&heap);
        assert_eq!(profile.bytes_under("first_site"), 0);
        assert_near(profile.bytes_under("second_site"), HELD);
    });
}

#[test]
fn threads_that_each_allocate_less_than_the_interval() {
    in_child(|| {
        // The longer threads get a lane, and the shorter do not.
        for (blocks, size) in [(16, 16 * KIB), (64, 4 * KIB)] {
            let heap = sampled();
            for _ in 0..HELD / (blocks * size) {
                let work = || (0..blocks).for_each(|_| _ = first_site(&heap, size));
                thread::scope(|scope| scope.spawn(work).join().unwrap());
            }
            assert_near(read(&heap).bytes_under("first_site"), HELD);
        }
    });
}

#[test]
fn blocks_that_have_grown_or_shrunk() {
    in_child(|| {
        let histories: [&[usize]; 4] = [
            &[100, 200, 210, 3000],
            &[70 * KIB, 100 * KIB, 130 * KIB, 400 * KIB],
            &[2 * MIB, 900 * KIB, 128 * KIB],
            &[200 * KIB, 8 * KIB],
        ];
        for sizes in histories {
            let heap = sampled();
            let resized =
                || (sizes[1..].iter().copied()).fold(first_site(&heap, sizes[0]), resizing_site);
            let blocks = heap.enter(|| hold(HELD, resized));
            let profile = read(&heap);
            assert_eq!(profile.bytes_under("first_site"), 0);
            assert_near(profile.bytes_under("resizing_site"), total(&blocks));
            blocks.into_iter().for_each(free);
            assert_eq!(read(&heap).bytes(), 0);
        }
    });
}

#[test]
fn a_lane_forgets_the_countdown_of_its_last_heap() {
    in_child(|| {
        let rare = Heap::builder().sample_every(usize::MAX).build().unwrap();
        free(first_site(&rare, 64));
        drop(rare);
        let heap = exact().build().unwrap();
        hold(6400, || first_site(&heap, 64));
        assert_eq!(read(&heap).bytes(), 6400);
    });
}
