//! Handlers on an alternate stack of the usual size, which an unoptimized build must fit too.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use tenure::{Checks, Growth, Heap, HeapBuilder, Ptr, Reclaim, Tenure, signal};

use crate::alternate_stack::assert_fits;
use crate::blocks::*;
use crate::bystanders::then_sleep;
use crate::support::in_child;

static BLOCKS: [AtomicPtr<u8>; 200] = [const { AtomicPtr::new(ptr::null_mut()) }; 200];
const LAYOUTS: [Layout; 5] = [
    Layout::new::<[u8; 64]>(),
    Layout::new::<[u8; 5000]>(),
    Layout::new::<[u8; 40 * KIB]>(),
    Layout::new::<[u8; 200 * KIB]>(),
    Layout::new::<[u8; 900]>(),
];

/// Fills `BLOCKS` from the default heap, as far as it allows.
fn alloc_all() {
    for (index, slot) in BLOCKS.iter().enumerate() {
        if let Ok(block) = tenure::alloc(LAYOUTS[index % LAYOUTS.len()]) {
            slot.store(block.as_raw(), Relaxed);
        }
    }
}

fn resize_all() {
    for (index, slot) in BLOCKS.iter().enumerate() {
        let block = Ptr::new(slot.load(Relaxed));
        // SAFETY: the block is null or live, and the result takes its place.
        if let Ok(block) = unsafe { tenure::realloc(block, LAYOUTS[(index + 1) % LAYOUTS.len()]) } {
            slot.store(block.as_raw(), Relaxed);
        }
    }
}

fn free_all() {
    for block in &BLOCKS {
        // SAFETY: the block is null or live, and is forgotten.
        unsafe { tenure::free(Ptr::new(block.swap(ptr::null_mut(), Relaxed))) };
    }
}

/// Takes the default heap through first calls, growth, refusal, and local and remote frees.
fn assert_each_path_fits(heap: Heap) {
    heap.enter(|| {
        assert_fits(alloc_all);
        assert_fits(resize_all);
        assert_fits(free_all);
        let sleepers_heap = heap.clone();
        let ((), _sleeper) = then_sleep(move || sleepers_heap.enter(alloc_all));
        assert_fits(free_all);
        assert_fits(alloc_all);
    });
    // The last free ends the heap.
    drop(heap);
    assert_fits(free_all);
}

fn assert_heap_fits(builder: impl FnOnce() -> HeapBuilder) {
    in_child(|| assert_each_path_fits(builder().build().unwrap()));
}

#[test]
fn the_standard_heap_fits_from_the_first_call_of_the_process() {
    in_child(|| assert_each_path_fits(Heap::standard().clone()));
}

#[test]
fn a_heap_at_its_limit_fits() {
    assert_heap_fits(|| Heap::builder().limit(2 * MIB));
}

#[test]
fn a_heap_with_every_costly_attribute_fits() {
    assert_heap_fits(|| {
        Heap::builder()
            .checks(Checks::Full)
            .zeroed(true)
            .retain(true)
    });
}

#[test]
fn an_epoch_heap_fits() {
    assert_heap_fits(|| Heap::builder().reclaim(Reclaim::Epoch).limit(2 * MIB));
}

#[test]
fn an_epoch_heap_fits_while_it_drops_idle_readers() {
    in_child(|| {
        let heap = Heap::builder().reclaim(Reclaim::Epoch).limit(2 * MIB);
        heap.build().unwrap().enter(|| {
            // The heap is full of retired blocks, so it scans from the depth of a refusal.
            let guard = tenure::epoch::pin();
            alloc_all();
            free_all();
            drop(guard);
            let _readers = [(); 8].map(|()| then_sleep(|| drop(tenure::epoch::pin())));
            assert_fits(alloc_all);
        });
    });
}

#[test]
fn a_heap_within_another_fits() {
    assert_heap_fits(|| {
        let outer = Heap::builder().limit(4 * MIB).build().unwrap();
        Heap::builder().within(&outer).growth(Growth::By(MIB))
    });
}

#[test]
fn an_arena_fits() {
    in_child(|| {
        let arena = tenure::Arena::new();
        arena.eval(|| {
            assert_fits(alloc_all);
            assert_fits(resize_all);
        });
        drop(arena);
        assert_fits(free_all);
    });
}

#[test]
fn a_scope_with_a_fixed_heap_fits() {
    in_child(|| {
        let fixed = Heap::builder().for_signals(true).growth(Growth::Fixed);
        let _heap = fixed.build().unwrap();
        assert_fits(|| signal::scope(alloc_all));
        assert_fits(|| signal::scope(free_all));
    });
}

#[test]
fn a_scope_with_the_standard_heap_fits() {
    in_child(|| {
        assert_fits(|| signal::scope(alloc_all));
        assert_fits(|| signal::scope(resize_all));
        assert_fits(|| signal::scope(free_all));
    });
}

#[test]
fn the_global_allocator_fits_with_huge_blocks() {
    in_child(|| {
        // SAFETY: the block is live until it is freed, with the layout that it then has.
        assert_fits(|| unsafe {
            let block = Tenure.alloc_zeroed(LAYOUTS[0]);
            let block = Tenure.realloc(block, LAYOUTS[0], HUGE);
            Tenure.dealloc(block, Layout::new::<[u8; HUGE]>());
        });
    });
}

#[test]
fn large_blocks_fit_as_they_are_aligned_grown_and_shrunk() {
    fn resize_through_each_stage() {
        for align in [1, MIB, 1 << 36] {
            let mut block = Ptr::null();
            for size in [100 * KIB, 200 * KIB, 2 * MIB, 5 * MIB, HUGE, 90 * MIB, MIB] {
                let layout = Layout::from_size_align(size, align).unwrap();
                // SAFETY: the block is null or live, and the result takes its place.
                block = unsafe { tenure::realloc(block, layout) }.unwrap_or(block);
            }
            // SAFETY: the block is null or live, and is forgotten.
            unsafe { tenure::free(block) };
        }
    }
    in_child(|| {
        let limited = || Heap::builder().limit(40 * MIB);
        let builders = [
            Heap::builder(),
            limited(),
            limited().reclaim(Reclaim::Epoch),
            limited().retain(true).zeroed(true),
            Heap::builder().within(&limited().build().unwrap()),
        ];
        for builder in builders {
            let heap = builder.build().unwrap();
            heap.enter(|| assert_fits(resize_through_each_stage));
        }
    });
}

#[test]
fn an_object_fits() {
    in_child(|| assert_fits(|| signal::scope(|| drop(tenure::ForeignPtr::new(7)))));
}
