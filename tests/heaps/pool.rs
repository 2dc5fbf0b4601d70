//! Pools.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::{mem, panic, thread};

use tenure::{AllocCause, Heap, Pool, Pooled};

use crate::blocks::*;
use crate::support::within;

fn take<T: Clone>(pool: &Pool<T>, count: usize, value: T) -> Vec<Pooled<T>> {
    (0..count)
        .map(|_| pool.alloc(value.clone()).unwrap())
        .collect()
}

#[test]
fn a_pool_that_never_grows_serves_exactly_its_slots() {
    let heap = Heap::new().unwrap();
    for slots in [0, 1, 100] {
        let pool = Pool::new_in(&heap, slots, 0).unwrap();
        for _ in 0..2 {
            let _all = take(&pool, slots, 1_u8);
            assert_eq!(pool.alloc(2).unwrap_err().cause(), AllocCause::Exhausted);
        }
        assert_eq!(pool.capacity(), slots);
    }
    assert_empty_and_valid(&heap);
}

#[test]
fn a_pool_grows_by_its_step_and_only_when_empty() {
    let heap = Heap::new().unwrap();
    let pool = Pool::new_in(&heap, 2, 5).unwrap();
    for (count, capacity) in [(2, 2), (3, 7), (7, 7), (8, 12), (1, 12)] {
        let values: Vec<_> = (0..count).map(|value| pool.alloc(value).unwrap()).collect();
        assert!(values.iter().map(|value| **value).eq(0..count));
        assert_eq!(pool.capacity(), capacity);
    }
    drop(pool);
    assert_empty_and_valid(&heap);
}

#[test]
fn a_pool_keeps_its_slots_when_its_heap_refuses() {
    let heap = Heap::new().unwrap();
    let (pool, value) = (Pool::new_in(&heap, 3, 3).unwrap(), Arc::new(()));
    heap.fail_after(Some(0));
    let _all = take(&pool, 3, value.clone());
    assert_eq!(
        pool.alloc(value.clone()).unwrap_err().cause(),
        AllocCause::Injected
    );
    assert_eq!(Arc::strong_count(&value), 4);
    heap.fail_after(None);
    pool.alloc(value).unwrap();
}

#[test]
fn a_pool_that_cannot_be_made_leaves_nothing() {
    let heap = Heap::builder().limit(MIB).build().unwrap();
    let cause = |slots| Pool::<u64>::new_in(&heap, slots, 0).unwrap_err().cause();
    assert_eq!(cause(MIB), AllocCause::Limit);
    assert_eq!(cause(usize::MAX), AllocCause::TooLarge);
    let endless = Pool::new_in(&heap, 0, usize::MAX).unwrap();
    assert_eq!(endless.alloc(1).unwrap_err().cause(), AllocCause::TooLarge);
    drop(endless);
    assert_empty_and_valid(&heap);
}

#[test]
fn values_may_be_empty_or_highly_aligned() {
    #[derive(Clone)]
    #[repr(align(512))]
    struct Aligned(u8);

    let heap = Heap::new().unwrap();
    assert_eq!(take(&Pool::new_in(&heap, 1, 1).unwrap(), 10, ()).len(), 10);
    for mut value in take(&Pool::new_in(&heap, 3, 2).unwrap(), 10, Aligned(1)) {
        assert_eq!((&raw const *value).addr() % 512, 0);
        value.0 += 1;
        assert_eq!(Pooled::into_inner(value).0, 2);
    }
    assert_empty_and_valid(&heap);
}

#[test]
fn into_inner_frees_the_slot_and_keeps_the_value() {
    let pool = Pool::new_in(Heap::standard(), 1, 0).unwrap();
    let value = Arc::new(());
    let _moved = Pooled::into_inner(pool.alloc(value.clone()).unwrap());
    drop(pool.alloc(value.clone()).unwrap());
    assert_eq!(Arc::strong_count(&value), 2);
}

#[test]
fn a_panicking_drop_frees_the_slot() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic::resume_unwind(Box::new(()));
        }
    }
    let pool = Pool::new_in(Heap::standard(), 1, 0).unwrap();
    let bomb = pool.alloc(Some(Bomb)).unwrap();
    panic::catch_unwind(panic::AssertUnwindSafe(|| drop(bomb))).unwrap_err();
    assert!(pool.alloc(None).is_ok());
}

#[test]
fn a_value_outlives_its_pool_and_holds_off_destroy() {
    let heap = Heap::new().unwrap();
    let mut values = take(&Pool::new_in(&heap, 2, 2).unwrap(), 5, [7_u8; 100]);
    let last = values.pop().unwrap();
    drop(values);
    // SAFETY: the heap has no blocks but the pool's.
    let heap = unsafe { heap.destroy() }.unwrap_err();
    drop(many(&heap, 100, 250));
    assert_eq!(thread::spawn(move || *last).join().unwrap(), [7; 100]);
    assert_empty_and_valid(&heap);
}

#[test]
fn a_forgotten_value_stays_where_it_is() {
    let heap = Heap::new().unwrap();
    let pool = Pool::new_in(&heap, 1, 0).unwrap();
    let value = pool.alloc([7_u8; 100]).unwrap();
    let address = &raw const *value;
    mem::forget(value);
    drop(pool);
    let _others = many(&heap, 100, 128);
    // SAFETY: a slot that never comes back is never freed.
    assert_eq!(unsafe { *address }, [7; 100]);
}

#[test]
fn racing_threads_never_share_or_lose_a_slot() {
    within(|| {
        let pool = &Pool::new_in(Heap::standard(), 8, 0).unwrap();
        thread::scope(|scope| {
            for owner in 0..4 {
                scope.spawn(move || {
                    for _ in 0..100_000 {
                        // Returning the first of two is what makes a stale link wrong.
                        let pair = [(); 2].map(|()| pool.alloc(AtomicUsize::new(owner)));
                        for value in pair.into_iter().flatten() {
                            assert_eq!(value.swap(usize::MAX, Relaxed), owner);
                        }
                    }
                });
            }
        });
        let all: Vec<_> = (0..9).map(|_| pool.alloc(AtomicUsize::new(0))).collect();
        assert_eq!(all.iter().flatten().count(), 8);
    });
}

#[test]
fn a_pool_and_its_values_may_go_together() {
    within(|| {
        let heap = Heap::new().unwrap();
        thread::scope(|scope| {
            let (sender, receiver) = mpsc::sync_channel::<Vec<Pooled<u8>>>(0);
            scope.spawn(move || receiver.into_iter().for_each(drop));
            for _ in 0..2000 {
                let pool = Pool::new_in(&heap, 30, 4).unwrap();
                sender.send(take(&pool, 40, 0)).unwrap();
            }
        });
        assert_empty_and_valid(&heap);
    });
}
