//! Judging a tenant, and stopping its tasks.

use std::future::{pending, poll_fn};
use std::task::Poll;

use tenure::{Arena, Growth, Heap, HeapBuilder, Reclaim};

use crate::blocks::*;
use crate::bystanders::then_sleep;
use crate::poll_once;
use crate::support::within;

fn softly(limit: usize) -> HeapBuilder {
    Heap::builder().soft_limit(limit)
}

#[test]
fn every_kind_of_heap_clears_when_its_use_falls() {
    within(|| {
        for builder in [
            softly(MIB),
            softly(MIB).retain(true),
            softly(MIB).initial(4 * MIB),
            softly(MIB).growth(Growth::By(4 * MIB)),
            softly(MIB).initial(4 * MIB).growth(Growth::Fixed),
        ] {
            let heap = builder.build().unwrap();
            let some = many(&heap, 500, 1000);
            assert_eq!(heap.check(), Ok(()));
            let more = many(&heap, 1000, 1000);
            let error = heap.check().unwrap_err();
            assert_eq!(error.soft_limit, MIB);
            assert!(
                (1_500_000..1_900_000).contains(&error.used_bytes),
                "{error}"
            );
            drop(more);
            assert_eq!(heap.check(), Ok(()));
            drop(some);
        }
    });
}

#[test]
fn what_no_reader_holds_back_does_not_count() {
    crate::support::in_child(|| {
        let heap = softly(0).reclaim(Reclaim::Epoch).build().unwrap();
        drop(Block::new(&heap, 100));
        assert_eq!(heap.check(), Ok(()));
    });
}

fn assert_sleepers_do_not_count() {
    let heap = softly(8 * MIB).build().unwrap();
    let inner = Heap::builder().within(&heap).build().unwrap();
    let (blocks, _sleepers): (Vec<_>, Vec<_>) = [&heap, &inner, &heap, &inner]
        .map(Heap::clone)
        .map(|heap| then_sleep(move || many(&heap, 3000, 1000)))
        .into_iter()
        .unzip();
    assert!(heap.over_soft_limit());
    drop(blocks);
    heap.set_soft_limit(Some(0));
    assert_eq!(heap.check(), Ok(()));
}

#[test]
fn the_caches_of_sleeping_threads_do_not_count() {
    within(assert_sleepers_do_not_count);
}

#[cfg(target_os = "linux")]
#[test]
fn the_caches_of_sleeping_threads_do_not_count_without_a_barrier() {
    crate::support::in_child(|| {
        crate::process::refuse_barriers();
        assert_sleepers_do_not_count();
    });
}

#[test]
fn the_limit_can_be_set_changed_and_removed() {
    let heap = Heap::new().unwrap();
    let _arena = Arena::with_capacity_in(0, MIB, &heap).unwrap();
    for (limit, is_over) in [(Some(MIB / 2), true), (Some(2 * MIB), false), (None, false)] {
        heap.set_soft_limit(limit);
        assert_eq!(
            (heap.soft_limit(), heap.over_soft_limit()),
            (limit, is_over)
        );
    }
    heap.set_soft_limit(Some(0));
    drop((_arena, heap));
    assert_eq!(Heap::new().unwrap().soft_limit(), None);
}

#[test]
fn a_runaway_is_dropped_in_the_poll_that_takes_it_over() {
    let (heap, mut rows) = (softly(MIB).build().unwrap(), Vec::with_capacity(10));
    let mut task = heap.within_budget(poll_fn(move |_| {
        rows.push(vec![0_u8; 400 * KIB]);
        Poll::<()>::Pending
    }));
    let polls =
        [(); 3].map(|()| poll_once(&mut task).map(|outcome| outcome.unwrap_err().used_bytes));
    assert_eq!(
        polls,
        [Poll::Pending, Poll::Pending, Poll::Ready(1200 * KIB)]
    );
    assert_eq!(heap.stats().live_blocks, 0);
}

#[test]
fn finished_work_is_kept_and_new_work_is_refused_until_use_falls() {
    let heap = softly(MIB).build().unwrap();
    let big = pollster::block_on(heap.within_budget(async { vec![1_u8; 2 * MIB] })).unwrap();
    let refused = heap.within_budget(async { panic!("it was polled") });
    assert!(pollster::block_on(refused).is_err());
    drop(big);
    assert!(poll_once(&mut heap.within_budget(pending::<()>())).is_pending());
}

#[test]
fn the_free_memory_that_inner_heaps_keep_does_not_count() {
    within(|| {
        for tenant in [softly(MIB), softly(MIB).retain(true)] {
            let tenant = tenant.build().unwrap();
            let middle = Heap::builder().within(&tenant).initial(2 * MIB);
            let middle = middle.build().unwrap();
            let inner = Heap::builder().within(&middle).retain(true);
            let inner = inner.build().unwrap();
            assert_eq!(tenant.check(), Ok(()));
            let blocks = many(&inner, 3, MIB);
            assert_eq!(tenant.check().unwrap_err().used_bytes, 3 * MIB);
            drop(blocks);
            assert_eq!(tenant.check(), Ok(()));
        }
    });
}
