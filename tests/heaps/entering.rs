//! The heap stack.

use std::future::{self, Future};
use std::task::{Context, Poll, Waker};
use std::{panic, thread};

use tenure::Heap;

use crate::blocks::*;

#[track_caller]
fn assert_default_is(heap: &Heap) {
    assert!(heap.contains(Block::in_default_heap(8).ptr()));
    assert!(heap.contains(Block::new(&Heap::current(), 8).ptr()));
}

#[test]
fn entering_nests() {
    let [outer, inner] = [(); 2].map(|()| Heap::new().unwrap());
    assert_default_is(Heap::standard());
    outer.enter(|| {
        assert_default_is(&outer);
        inner.enter(|| {
            assert_default_is(&inner);
            outer.enter(|| assert_default_is(&outer));
            Heap::standard().enter(|| assert_default_is(Heap::standard()));
            assert_default_is(&inner);
        });
        assert_default_is(&outer);
    });
    assert_default_is(Heap::standard());
}

#[test]
fn a_panic_restores_the_outer_heap() {
    let [outer, inner] = [(); 2].map(|()| Heap::new().unwrap());
    outer.enter(|| {
        panic::catch_unwind(|| inner.enter(|| panic::resume_unwind(Box::new(())))).unwrap_err();
        assert_default_is(&outer);
    });
}

#[test]
fn other_threads_keep_their_default() {
    let heap = Heap::new().unwrap();
    heap.enter(|| thread::spawn(|| assert_default_is(Heap::standard())).join())
        .unwrap();
}

#[test]
fn free_finds_the_owner_whatever_is_entered() {
    let [owner, entered] = [(); 2].map(|()| Heap::new().unwrap());
    let blocks = owner.enter(|| SIZES.map(Block::in_default_heap));
    assert_eq!(owner.stats().live_blocks, SIZES.len());
    entered.enter(|| drop(blocks));
    assert_empty_and_valid(&owner);
    assert_eq!(entered.stats().peak_held_bytes, 0);
}

#[test]
fn the_current_handle_outlives_the_entered_one() {
    let current = Heap::new().unwrap().enter(Heap::current);
    let block = Block::new(&current, 8);
    assert!(current.contains(block.ptr()) && !Heap::standard().contains(block.ptr()));
}

#[test]
fn a_future_is_entered_for_each_poll_on_any_thread() {
    let heap = Heap::new().unwrap();
    let (expected, mut polls) = (heap.clone(), 0);
    let mut task = Box::pin(heap.enter_async(future::poll_fn(move |_| {
        assert_default_is(&expected);
        polls += 1;
        if polls < 3 {
            Poll::Pending
        } else {
            Poll::Ready(polls)
        }
    })));
    let mut poll = || {
        let outcome = task.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        assert_default_is(Heap::standard());
        outcome
    };
    assert_eq!(poll(), Poll::Pending);
    assert_eq!(
        thread::scope(|scope| scope.spawn(&mut poll).join()).unwrap(),
        Poll::Pending
    );
    assert_eq!(poll(), Poll::Ready(3));
}
