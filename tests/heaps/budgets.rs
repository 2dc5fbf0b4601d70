//! Limits, soft limits and injected failures.

use std::sync::mpsc;
use std::thread;

use tenure::{AllocCause, AllocError, ForeignBuilder, ForeignPtr, Heap};

use crate::blocks::*;
use crate::support::within;

fn limited(limit: usize) -> Heap {
    Heap::builder().limit(limit).build().unwrap()
}

#[track_caller]
fn assert_names_the_limit(error: AllocError) {
    assert_eq!(error.cause(), AllocCause::Limit);
    assert!(error.to_string().contains("limit"), "{error}");
}

#[test]
fn a_full_heap_refuses_each_call_and_loses_nothing() {
    let heap = limited(MIB);
    let (mut blocks, error) = fill(&heap, 1024);
    assert_names_the_limit(error);
    assert!(blocks.len() * 1024 * 10 >= MIB * 9);

    let mut visitor = Block::new(Heap::standard(), 1024);
    assert_names_the_limit(heap.alloc_zeroed(bytes(8)).unwrap_err());
    assert_names_the_limit(heap.alloc(bytes(HUGE)).unwrap_err());
    assert_names_the_limit(blocks[0].resize(bytes(5000)).unwrap_err());
    assert_names_the_limit(visitor.move_to(&heap, bytes(1024)).unwrap_err());
    assert!(visitor.is_intact() && blocks.iter().all(Block::is_intact));

    let stats = heap.stats();
    assert!(stats.peak_held_bytes <= MIB);
    assert_eq!((stats.live_blocks, stats.failed_allocs), (blocks.len(), 5));
    heap.validate().unwrap();
}

#[test]
fn a_full_heap_refuses_an_object_and_finalizes_its_value() {
    let heap = limited(MIB);
    let _all = fill(&heap, 1024);
    assert_names_the_limit(ForeignPtr::new_in(7, &heap).unwrap_err());

    let (closed, log) = mpsc::channel();
    let built = ForeignBuilder::new()
        .heap(&heap)
        .build(7, move |fd| closed.send(fd).unwrap());
    let error = built.unwrap_err();
    assert!(error.to_string().contains("limit"), "{error}");
    assert_eq!(log.try_recv(), Ok(7));
}

#[test]
fn a_full_heap_still_shrinks_a_block() {
    let heap = limited(MIB);
    let mut block = Block::new(&heap, 200 * KIB);
    let _rest = fill(&heap, 1024);
    block.resize(bytes(10)).unwrap();
}

#[test]
fn freed_memory_serves_any_size_under_the_limit() {
    let heap = limited(MIB);
    for size in [64, 4096, MIB / 2, 256, MIB] {
        let (blocks, _) = fill(&heap, size);
        assert!(
            blocks.len() * size * 10 >= MIB * 9,
            "{} blocks of {size}",
            blocks.len()
        );
    }
}

#[test]
fn memory_freed_by_another_thread_serves_a_full_heap() {
    let heap = limited(MIB);
    for size in [64, 4096, MIB / 2] {
        let (blocks, _) = fill(&heap, size);
        assert!(
            blocks.len() * size * 10 >= MIB * 9,
            "{} blocks of {size}",
            blocks.len()
        );
        thread::spawn(move || drop(blocks)).join().unwrap();
    }
}

#[test]
fn memory_cached_by_a_sleeping_thread_serves_a_full_heap() {
    within(|| {
        let heap = limited(MIB);
        let worker = heap.clone();
        let (blocks, _sleeper) = crate::bystanders::then_sleep(move || many(&worker, 900, 1024));
        drop(blocks);
        assert!(fill(&heap, 4096).0.len() * 4096 * 10 >= MIB * 9);
    });
}

#[test]
fn racing_threads_never_pass_the_limit() {
    within(|| {
        // There is room for only one of the blocks at a time.
        let heap = &limited(MIB);
        let race = || {
            for _ in 0..10_000 {
                match heap.alloc(bytes(MIB / 2 + 1)) {
                    // SAFETY: the block is live, and is not used again.
                    Ok(block) => unsafe { tenure::free(block) },
                    Err(error) => assert_names_the_limit(error),
                }
            }
        };
        thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(race))));
        assert!(heap.stats().peak_held_bytes <= MIB);
        assert_empty_and_valid(heap);
        heap.trim();
        assert_eq!(heap.stats().held_bytes, 0);
    });
}

#[test]
fn a_limit_can_be_lowered_raised_and_lifted() {
    let heap = Heap::new().unwrap();
    let block = Block::new(&heap, MIB);
    heap.set_limit(Some(0));
    assert_names_the_limit(heap.alloc(bytes(8)).unwrap_err());
    assert!(block.is_intact());

    heap.set_limit(Some(2 * MIB));
    assert_eq!(heap.limit(), Some(2 * MIB));
    let _second = Block::new(&heap, MIB);
    assert_names_the_limit(heap.alloc(bytes(MIB)).unwrap_err());
    heap.set_limit(None);
    assert_eq!(heap.limit(), None);
    Block::new(&heap, MIB);
}

#[test]
fn a_soft_limit_reports_and_never_refuses() {
    let heap = Heap::builder().soft_limit(MIB).build().unwrap();
    let _under = Block::new(&heap, MIB / 2);
    assert!(!heap.over_soft_limit());
    let over = Block::new(&heap, 4 * MIB);
    assert!(heap.over_soft_limit());
    drop(over);
    assert!(!heap.over_soft_limit());
    assert!(!Heap::standard().over_soft_limit());
}

#[test]
fn fail_after_counts_each_allocation() {
    let heap = Heap::new().unwrap();
    drop(many(&heap, 20, 64));
    for allowed in [0, 1, 7] {
        heap.fail_after(Some(allowed));
        let (blocks, error) = fill(&heap, 64);
        assert_eq!(
            (blocks.len() as u64, error.cause()),
            (allowed, AllocCause::Injected)
        );
        assert_eq!(
            heap.alloc(bytes(MIB)).unwrap_err().cause(),
            AllocCause::Injected
        );
    }
    heap.fail_after(None);
    Block::new(&heap, 64);
    assert_eq!(heap.stats().failed_allocs, 6);
}

#[test]
fn fail_after_reaches_a_thread_with_cached_blocks() {
    let heap = Heap::new().unwrap();
    drop(many(&heap, 20, 64));
    thread::scope(|scope| scope.spawn(|| heap.fail_after(Some(2))).join()).unwrap();
    assert_eq!(fill(&heap, 64).0.len(), 2);
}
