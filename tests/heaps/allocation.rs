//! What every heap does with a request.

use std::alloc::Layout;
use std::collections::HashSet;

use tenure::{AllocCause, Checks, Heap, Ptr};

use crate::blocks::*;

fn heap_of_each_check_level() -> [Heap; 3] {
    [Checks::Off, Checks::Standard, Checks::Full]
        .map(|checks| Heap::builder().checks(checks).build().unwrap())
}

#[test]
fn sizes_around_every_boundary_get_whole_blocks() {
    for heap in heap_of_each_check_level() {
        let steps = (4..18).flat_map(|power| (4..8).map(move |quarters| (quarters << power) / 4));
        let sizes = steps.flat_map(|size: usize| [size - 1, size, size + 1]);
        let blocks: Vec<_> = sizes.flat_map(|size| many(&heap, 3, size)).collect();
        heap.validate().unwrap();
        drop(blocks);
        assert_empty_and_valid(&heap);
    }
}

#[test]
fn sizes_around_the_largest_run_get_whole_blocks() {
    let heap = Heap::new().unwrap();
    for size in [32 * MIB - 1, 32 * MIB, 32 * MIB + 1] {
        let block = Block::new(&heap, size);
        assert!(heap.contains(block.ptr()));
    }
    assert_empty_and_valid(&heap);
}

#[test]
fn any_alignment_is_met() {
    for heap in heap_of_each_check_level() {
        for power in 0..=27 {
            for size in [0, 1, 3000, 100 * KIB] {
                let layout = Layout::from_size_align(size, 1 << power).unwrap();
                let pair = [(); 2].map(|()| Block::try_new(&heap, layout).unwrap());
                assert!(pair.iter().all(|block| heap.contains(block.ptr())));
            }
        }
        assert_empty_and_valid(&heap);
    }
}

#[test]
fn zero_sized_requests_get_distinct_blocks() {
    let heap = Heap::new().unwrap();
    let blocks = many(&heap, 100, 0);
    assert_eq!(
        blocks.iter().map(Block::addr).collect::<HashSet<_>>().len(),
        100
    );
}

#[test]
fn all_of_the_usable_size_may_be_written() {
    for heap in heap_of_each_check_level() {
        for size in SIZES {
            let [before, block, after] = [(); 3].map(|()| Block::new(&heap, size));
            let (usable, ptr) = (block.usable_size(), block.leak());
            // SAFETY: the block is live, this long, and not used again.
            unsafe {
                ptr.as_raw().write_bytes(0, usable);
                tenure::free(ptr);
            }
            assert!(before.is_intact() && after.is_intact());
        }
        assert_empty_and_valid(&heap);
    }
}

#[test]
fn an_impossible_size_is_an_error() {
    for heap in heap_of_each_check_level() {
        let mut block = Block::new(&heap, 100);
        let most = isize::MAX as usize;
        for (size, align) in [(most, 1), (most - 4095, 4096), (1 << 60, 8), (1, 1 << 62)] {
            let layout = Layout::from_size_align(size, align).unwrap();
            assert_eq!(
                heap.alloc(layout).unwrap_err().cause(),
                AllocCause::TooLarge
            );
            assert_eq!(
                heap.alloc_zeroed(layout).unwrap_err().cause(),
                AllocCause::TooLarge
            );
            assert_eq!(
                block.resize(layout).unwrap_err().cause(),
                AllocCause::TooLarge
            );
        }
        assert_eq!(heap.stats().failed_allocs, 12);
        drop(block);
        assert_empty_and_valid(&heap);
    }
}

#[test]
fn alloc_zeroed_clears_reused_blocks() {
    for heap in heap_of_each_check_level() {
        for size in SIZES.into_iter().flat_map(|size| [size; 3]) {
            Block::zeroed_by(bytes(size), |layout| heap.alloc_zeroed(layout)).unwrap();
        }
    }
}

#[test]
fn freeing_null_does_nothing() {
    let heap = Heap::new().unwrap();
    let _block = Block::new(&heap, 8);
    // SAFETY: null may be freed.
    heap.enter(|| unsafe { tenure::free(Ptr::<u8>::null()) });
    assert_eq!(heap.stats().live_blocks, 1);
}

#[test]
fn a_heap_contains_only_its_own_blocks() {
    let [ours, theirs] = [(); 2].map(|()| Heap::new().unwrap());
    for size in SIZES {
        let block = Block::new(&ours, size);
        assert!(ours.contains(block.ptr()));
        assert!(ours.contains(block.ptr().byte_offset(size as isize - 1)));
        assert!(!theirs.contains(block.ptr()));
    }
    assert!(!ours.contains(Ptr::new(&mut 0_u8)));
    for address in [0, 1, 1 << 47, 1 << 48, usize::MAX] {
        assert!(!ours.contains(Ptr::<u8>::new(std::ptr::without_provenance_mut(address))));
    }
}

#[test]
fn realloc_keeps_the_contents_and_the_owner() {
    let entered = Heap::new().unwrap();
    for heap in heap_of_each_check_level() {
        let mut block = Block::new(&heap, 1);
        for size in SIZES
            .into_iter()
            .chain([HUGE])
            .chain(SIZES.into_iter().rev())
        {
            entered.enter(|| block.resize(bytes(size))).unwrap();
            assert!(heap.contains(block.ptr()));
            assert_eq!(heap.stats().live_blocks, 1);
        }
    }
}

#[test]
fn realloc_meets_a_new_alignment() {
    let heap = Heap::new().unwrap();
    let _first_of_its_page = Block::new(&heap, 48);
    let mut block = Block::new(&heap, 48);
    for power in 5..22 {
        block
            .resize(Layout::from_size_align(48, 1 << power).unwrap())
            .unwrap();
    }
}

#[test]
fn realloc_in_moves_a_block_between_heaps() {
    let [from, to] = [(); 2].map(|()| Heap::new().unwrap());
    for (old, new) in [(100, 100), (100, MIB), (MIB, 100), (MIB, MIB)] {
        let mut block = Block::new(&from, old);
        block.move_to(&to, bytes(new)).unwrap();
        assert!(to.contains(block.ptr()));
        assert_empty_and_valid(&from);
    }
}

#[test]
fn stats_follow_the_blocks() {
    let heap = Heap::new().unwrap();
    assert_empty_and_valid(&heap);
    let blocks = SIZES.map(|size| Block::new(&heap, size));
    let full = heap.stats();
    assert_eq!(full.live_blocks, SIZES.len());
    assert_eq!(
        full.live_bytes,
        blocks.iter().map(Block::usable_size).sum::<usize>()
    );
    assert!(full.live_bytes <= full.held_bytes && full.held_bytes <= full.peak_held_bytes);

    drop(blocks);
    heap.trim();
    let empty = heap.stats();
    assert_eq!((empty.held_bytes, empty.failed_allocs), (0, 0));
    assert_eq!(empty.peak_held_bytes, full.peak_held_bytes);
}
