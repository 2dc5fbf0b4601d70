//! What a profile counts, in heaps where every block is a sample.

use std::alloc::GlobalAlloc;
use std::io::{self, ErrorKind};
use std::{iter, thread};

use fastrand::Rng;
use tenure::{Arena, Checks, ForeignPtr, HeapError, Reclaim, Tenure};

use crate::support::{PATIENCE, within};
use crate::*;

#[test]
fn a_heap_that_is_not_sampled_says_so_and_writes_nothing() {
    let (heap, mut file) = (Heap::builder().name("plain").build().unwrap(), Vec::new());
    let error = heap.profile().write_pprof(&mut file).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert_eq!(
        error.to_string(),
        "heap \"plain\" is not sampled: build it with `sample_every`"
    );
    assert_eq!(file, [0; 0]);
}

#[test]
fn an_interval_of_zero_is_invalid() {
    let error = Heap::builder().sample_every(0).build().unwrap_err();
    assert!(matches!(error, HeapError::Invalid("sample_every is zero")));
}

#[test]
fn a_writers_error_is_passed_on() {
    let profile = exact().build().unwrap().profile();
    let error = profile.write_pprof(io::Cursor::new([0; 4])).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::WriteZero);
}

#[test]
fn the_total_is_the_live_bytes_of_every_kind_of_heap() {
    within(|| {
        let builders = [
            exact(),
            exact().checks(Checks::Off),
            exact().checks(Checks::Full),
            exact().zeroed(true).limit(256 * MIB),
            exact().reclaim(Reclaim::Epoch),
        ];
        for builder in builders {
            let (heap, mut random, mut blocks) =
                (builder.build().unwrap(), Rng::with_seed(2), vec![]);
            for _ in 0..3000 {
                let size = 32 + random.usize(..1 << random.clone().u32(..19));
                let old = (random.bool() && !blocks.is_empty())
                    .then(|| blocks.swap_remove(random.usize(..blocks.len())));
                match old {
                    Some(old) if random.bool() => free(old),
                    Some(old) => blocks.push(heap.enter(|| resizing_site(old, size))),
                    None => blocks.push(first_site(&heap, size)),
                }
            }
            tenure::epoch::barrier(PATIENCE).unwrap();
            heap.validate().unwrap();
            assert_eq!(read(&heap).bytes(), heap.stats().live_bytes);
            thread::spawn(|| blocks.into_iter().for_each(free))
                .join()
                .unwrap();
            tenure::epoch::barrier(PATIENCE).unwrap();
            assert_eq!(read(&heap).bytes(), 0);
        }
    });
}

#[test]
fn objects_and_the_global_allocators_blocks_come_and_go() {
    let heap = exact().build().unwrap();
    let objects = heap.enter(|| Vec::from_iter((0..100).map(ForeignPtr::new)));
    // SAFETY: the layout has a size.
    let blocks = heap.enter(|| [(); 100].map(|()| unsafe { Tenure.alloc(layout(64)) }));
    assert_eq!(read(&heap).bytes(), heap.stats().live_bytes);
    drop(objects);
    assert_eq!(read(&heap).bytes(), 6400);
    // SAFETY: each block is live, and has this layout.
    heap.enter(|| blocks.map(|block| unsafe { Tenure.dealloc(block, layout(64)) }));
    assert_eq!(read(&heap).bytes(), 0);
}

#[test]
fn a_tenant_counts_the_heaps_within_it_and_no_others() {
    let (tenant, other) = (exact().build().unwrap(), exact().build().unwrap());
    let inner = Heap::builder().within(&tenant).build().unwrap();
    let innermost = Heap::builder().within(&inner).build().unwrap();
    first_site(&tenant, 1024);
    second_site(&innermost, 2048);
    third_site(&other, 4096);
    drop(innermost);

    let profile = read(&tenant);
    assert_eq!(
        (profile.bytes(), profile.bytes_under("second_site")),
        (3072, 2048)
    );
    assert_eq!(read(&inner).bytes(), 2048);
}

#[test]
fn an_arenas_chunks_count_for_the_stack_that_made_it_grow() {
    #[inline(never)]
    fn fill(arena: &Arena) {
        (0..100).for_each(|_| _ = arena.alloc([0_u8; 4096]));
    }

    let tenant = exact().build().unwrap();
    let mut arena = tenant.enter(Arena::new);
    fill(&arena);
    arena.reset();
    let profile = read(&tenant);
    assert!(profile.bytes_under("fill") >= 400 * KIB);
    assert_eq!(profile.bytes(), tenant.stats().held_bytes);
    assert!(profile.stacks.iter().all(|stack| stack.kind == "arena"));
    drop(arena);
    assert_eq!(read(&tenant).bytes(), 0);
}

#[test]
fn destroying_a_heap_ends_its_samples() {
    let tenant = exact().build().unwrap();
    for _ in 0..3 {
        let inner = Heap::builder().within(&tenant).build().unwrap();
        for size in [64, 64, 128 * KIB] {
            first_site(&inner, size);
        }
        assert_eq!(read(&tenant).bytes(), 128 + 128 * KIB);
        // SAFETY: no block is used again.
        unsafe { inner.destroy() }.unwrap();
        assert_eq!(read(&tenant).bytes(), 0);
    }
}

#[test]
fn a_limited_heap_serves_as_much_when_it_is_sampled() {
    for size in [48, 3000, 80 * KIB] {
        let served = [Heap::builder(), exact()].map(|builder| {
            let heap = builder.limit(512 * KIB).build().unwrap();
            iter::from_fn(|| heap.alloc(layout(size)).ok()).count()
        });
        assert!(served[0] * size > 400 * KIB);
        assert_eq!(served[0], served[1]);
    }
}

#[test]
fn a_failed_resize_leaves_the_sample_as_it_was() {
    let heap = exact().limit(MIB).build().unwrap();
    let block = first_site(&heap, 512 * KIB);
    // SAFETY: the block is live.
    unsafe { tenure::realloc(block, layout(2 * MIB)) }.unwrap_err();
    assert_eq!(read(&heap).bytes_under("first_site"), 512 * KIB);
    free(block);
    assert_eq!(read(&heap).bytes(), 0);
}

#[test]
fn a_heap_whose_area_is_a_sample_leaves_that_sample_alone() {
    const SIZE: usize = 32 * KIB;
    let outer = exact().build().unwrap();
    // A later block of a page starts a slice, and so shares its address with its area's first block.
    let blocks = [(); 16].map(|()| first_site(&outer, SIZE));
    for block in blocks {
        // SAFETY: the block is live, and nothing else uses it until the heap is destroyed.
        let area = unsafe { std::slice::from_raw_parts_mut(block.as_raw().cast(), SIZE) };
        let inner = Heap::builder().area(area).sample_every(usize::MAX);
        let inner = inner.checks(Checks::Full).build().unwrap();
        free(second_site(&inner, 64));
        // SAFETY: the heap has no block.
        unsafe { inner.destroy() }.unwrap();
    }
    assert_eq!(read(&outer).bytes(), blocks.len() * SIZE);
    blocks.into_iter().for_each(free);
    assert_eq!(read(&outer).bytes(), 0);
}
