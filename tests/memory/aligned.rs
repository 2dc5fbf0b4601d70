//! What a highly aligned block costs.

use std::alloc::Layout;

use tenure::{Growth, Heap, Location};

use crate::blocks::*;
use crate::process::*;
use crate::resizing::kinds;
use crate::support::in_child;

fn aligned(heap: &Heap, size: usize, align: usize) -> Block {
    Block::try_new(heap, Layout::from_size_align(size, align).unwrap()).unwrap()
}

#[test]
fn an_aligned_block_costs_only_its_own_slices() {
    in_child(|| {
        for (name, heap) in kinds(500 * MIB) {
            let before = resident_bytes();
            let alignments = [32 * KIB, 256 * KIB, 2 * MIB].into_iter().cycle().take(300);
            let blocks: Vec<_> = alignments.map(|align| aligned(&heap, 100, align)).collect();
            let resident = resident_bytes().saturating_sub(before);
            assert!(
                resident < 300 * 2 * SLICE.max(page_size()),
                "{name}: {resident}"
            );
            assert!(
                name == "fixed" || heap.stats().held_bytes == 300 * SLICE,
                "{name}"
            );
            heap.validate().unwrap();
            drop(blocks);
        }
    });
}

#[test]
fn an_empty_heap_takes_any_aligned_block_that_fits_its_limit() {
    for (size, align) in [
        (1, 64 * KIB),
        (MIB, MIB),
        (MIB, 64 * MIB),
        (40 * MIB, 1 << 30),
        (1, 1 << 36),
    ] {
        let limited = || Heap::builder().limit(size.next_multiple_of(SLICE));
        let outer = limited().build().unwrap();
        let stepped = limited().growth(Growth::By(MIB));
        for builder in [
            limited(),
            limited().retain(true),
            stepped,
            limited().within(&outer),
        ] {
            let heap = builder.build().unwrap();
            drop(aligned(&heap, size, align));
            drop(aligned(&heap, size, align));
        }
    }
}

#[test]
fn a_fixed_heap_hands_out_every_aligned_place_that_it_has() {
    let fixed = Heap::builder().initial(8 * MIB).growth(Growth::Fixed);
    let heap = fixed.build().unwrap();
    let mut blocks: Vec<_> = (0..8).map(|_| aligned(&heap, 100, MIB)).collect();
    assert!(
        heap.alloc(Layout::from_size_align(1, MIB).unwrap())
            .is_err()
    );
    blocks.extend(fill(&heap, SLICE).0);
    assert_eq!(blocks.len(), 8 * MIB / SLICE);
}

#[test]
fn a_low_heap_needs_no_room_for_padding() {
    in_child(|| {
        let heap = Heap::builder().location(Location::Below2G).build().unwrap();
        let blocks = [(); 2].map(|()| aligned(&heap, 100, 512 * MIB));
        assert!(blocks.iter().all(|block| block.addr() < 2 << 30));
        assert_eq!(heap.stats().held_bytes, 2 * SLICE);
    });
}

#[test]
fn a_mapping_keeps_its_alignment_as_it_grows() {
    let heap = Heap::new().unwrap();
    let mut block = aligned(&heap, HUGE, 128 * MIB);
    for size in [2 * HUGE, 5 * HUGE] {
        block
            .resize(Layout::from_size_align(size, 128 * MIB).unwrap())
            .unwrap();
        assert!(heap.stats().peak_held_bytes < size + size / 4);
    }
}
