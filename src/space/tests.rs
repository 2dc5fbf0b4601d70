//! A list of regions against a plain first-fit search.

use core::ptr;
use std::thread;

use super::region::SECTION_SLICES;
use super::{Region, RegionList, Run, SLICE};
use crate::os::memory;

/// Regions of these lengths, one after another in a mapping that is never touched.
fn list_of(lengths: &[usize]) -> (RegionList, usize) {
    let slices = lengths.iter().sum::<usize>();
    let start = memory::map_aligned(slices.next_multiple_of(4) * SLICE, SLICE).unwrap();
    let mut rest = Some(Run {
        start,
        slices,
        region: None,
        is_zero: true,
    });
    let list = RegionList::new();
    for &length in lengths {
        let run;
        (run, rest) = rest.unwrap().split(length);
        list.append(Region::over(run, ptr::null_mut()).unwrap());
    }
    (list, start.addr().get())
}

fn random(seed: &mut usize) -> usize {
    *seed = (seed.wrapping_mul(6364136223846793005)).wrapping_add(1442695040888963407);
    *seed >> 33
}

fn release(run: Run) {
    // SAFETY: each test releases a run once, after claiming it.
    unsafe { run.region.unwrap().release(run) };
}

/// Runs cross words and sections, and the space is large enough to be given hints.
#[test]
fn claims_are_first_fit() {
    let mut lengths = vec![300; 25];
    lengths.insert(20, 3 * SECTION_SLICES + 10);
    let (list, start) = list_of(&lengths);
    assert!(list.iter().map(Region::slices).eq(lengths.iter().copied()));

    let total = lengths.iter().sum();
    let (mut used, mut touched) = (vec![false; total], vec![false; total]);
    let first_of = |run: &Run| (run.start.addr().get() - start) / SLICE;
    let (mut runs, mut seed) = (Vec::new(), 7);
    for _ in 0..6000 {
        if random(&mut seed) % 5 < 2 && !runs.is_empty() {
            let run = runs.swap_remove(random(&mut seed) % runs.len());
            used[first_of(&run)..][..run.slices].fill(false);
            release(run);
            continue;
        }
        let most = [6, 140, 140, 2 * SECTION_SLICES][random(&mut seed) % 4];
        let slices = 1 + random(&mut seed) % most;
        let mut end = 0;
        let expected = lengths.iter().find_map(|length| {
            let mut free = 0;
            end += length;
            (end - length..end).find_map(|slice| {
                free = if used[slice] { 0 } else { free + 1 };
                (free == slices).then(|| slice + 1 - slices)
            })
        });
        let claimed = list.claim(slices).map(|(run, _)| run);
        assert_eq!(claimed.as_ref().map(first_of), expected);
        if let (Some(run), Some(first)) = (claimed, expected) {
            assert_eq!(run.is_zero, !touched[first..][..slices].contains(&true));
            used[first..][..slices].fill(true);
            touched[first..][..slices].fill(true);
            runs.push(run);
        }
    }
}

#[test]
fn a_search_that_failed_does_not_scan_again() {
    let (list, _) = list_of(&[64 * SECTION_SLICES]);
    let runs: Vec<_> = std::iter::from_fn(|| list.claim(64)).collect();
    runs.iter().step_by(2).for_each(|&(run, _)| release(run));
    assert!(list.claim(65).is_none());
    assert!(list.sections_that_may_hold(65) == 0);

    release(runs[1001].0);
    assert!(list.sections_that_may_hold(65) <= 2);
    assert!(list.claim(65).is_some());
}

/// One thread keeps learning that no run is free, while the other frees one and wants it back.
#[test]
fn a_hint_never_hides_a_released_run() {
    let (list, _) = list_of(&[SECTION_SLICES; 6]);
    let mut runs: Vec<_> = std::iter::from_fn(|| list.claim(64)).collect();
    let is_done = std::sync::atomic::AtomicBool::new(false);
    let order = core::sync::atomic::Ordering::Relaxed;
    let is_always_found = thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(order) {
                list.find(64);
            }
        });
        let mut seed = 1;
        let is_always_found = (0..100_000).all(|_| {
            let index = random(&mut seed) % runs.len();
            release(runs[index].0);
            list.claim(64)
                .map(|claimed| runs[index] = claimed)
                .is_some()
        });
        is_done.store(true, order);
        is_always_found
    });
    assert!(is_always_found);
}
