//! Handlers on an alternate stack of the usual size, which an unoptimized build must fit too.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::time::Duration;
use std::{ptr, thread};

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

fn alloc_and_free(heap: &Heap, size: usize) {
    if let Ok(block) = heap.alloc(bytes(size)) {
        // SAFETY: the block is live, and is not used again.
        unsafe { tenure::free(block) };
    }
}

/// Heaps with a lane each, whose pages make a purge due if they all close.
fn crowd_within(outer: &Heap) -> Vec<Heap> {
    outer.trim();
    let build = |_| Heap::builder().within(outer).build().unwrap();
    let crowd = Vec::from_iter((0..600).map(build));
    crowd.iter().for_each(|heap| alloc_and_free(heap, 64 * KIB));
    crowd
}

/// Heaps that crowd the process, and whose lanes the next look releases.
fn idle_crowd() -> Vec<Heap> {
    let outer = Heap::new().unwrap();
    let crowd = crowd_within(&outer);
    let wait = || thread::sleep(Duration::from_millis(200));
    wait();
    alloc_and_free(&outer, 100 * KIB);
    wait();
    crowd
}

fn resize_the_first<const KIBS: usize>() {
    let block = Ptr::new(BLOCKS[0].load(Relaxed));
    // SAFETY: the block is null or live, and the result takes its place.
    if let Ok(block) = unsafe { tenure::realloc(block, bytes(KIBS * KIB)) } {
        BLOCKS[0].store(block.as_raw(), Relaxed);
    }
}

/// Each body must fit when it starts with a block of that size, and has every heap to sweep.
fn assert_fits_in_a_crowd(builder: impl Fn() -> HeapBuilder) {
    let cases: [(usize, fn()); 6] = [
        (300 * KIB, free_all),
        (300 * KIB, resize_the_first::<1>),
        (300 * KIB, resize_the_first::<1200>),
        (40 * KIB, free_all),
        (40 * KIB, resize_the_first::<60>),
        (40 * KIB, resize_the_first::<300>),
    ];
    for (size, body) in cases {
        let heap = builder().build().unwrap();
        // This takes the lane that a first caller gets, so that the block's free closes its page.
        alloc_and_free(&heap, 100);
        heap.trim();
        BLOCKS[0].store(heap.alloc(bytes(size)).unwrap().as_raw(), Relaxed);
        heap.trim();
        // An epoch heap is left full of retired blocks.
        let guard = tenure::epoch::pin();
        (0..30).for_each(|_| alloc_and_free(&heap, 100 * KIB));
        drop(guard);
        let _crowd = idle_crowd();
        heap.enter(|| assert_fits(body));
        free_all();
    }
}

#[test]
fn a_free_that_sweeps_every_heap_fits() {
    in_child(|| assert_fits_in_a_crowd(Heap::builder));
}

#[test]
fn reclaiming_fits_in_a_crowded_process() {
    in_child(|| {
        let epoch = || Heap::builder().reclaim(Reclaim::Epoch);
        assert_fits_in_a_crowd(epoch);
        assert_fits_in_a_crowd(|| epoch().limit(2 * MIB));
    });
}

#[test]
fn a_relief_that_makes_a_purge_due_fits() {
    in_child(|| {
        for size in [0, 1, 100 * KIB] {
            let outer = Heap::new().unwrap();
            if size > 0 {
                BLOCKS[0].store(outer.alloc(bytes(size)).unwrap().as_raw(), Relaxed);
            }
            let _crowd = crowd_within(&outer);
            outer.set_limit(Some(600 * 64 * KIB + MIB));
            outer.enter(|| assert_fits(resize_the_first::<2000>));
            free_all();
        }
    });
}
