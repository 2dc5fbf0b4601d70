//! Borrowed values, their drops, and the statistics.

use std::cell::Cell;
use std::sync::mpsc::{self, Sender};
use std::thread;

use tenure::{AllocCause, Arena, ForeignPtr};

use crate::support::in_child;
use crate::{arena_in_own_heap, bytes};

struct Logged(u32, Sender<u32>);

impl Drop for Logged {
    fn drop(&mut self) {
        self.1.send(self.0).unwrap();
    }
}

#[test]
fn reset_drops_values_newest_first_across_pages() {
    let (log, dropped) = mpsc::channel();
    let mut arena = Arena::with_capacity(3, 64).unwrap();
    for n in 0..2000 {
        arena.alloc(Logged(n, log.clone()));
    }
    assert!(dropped.try_recv().is_err());
    arena.reset();
    assert!(dropped.try_iter().eq((0..2000).rev()));
    arena.reset();
    assert!(dropped.try_recv().is_err());
}

#[test]
fn dropping_an_arena_on_another_thread_drops_its_values() {
    let (log, dropped) = mpsc::channel();
    let (arena, heap) = arena_in_own_heap();
    arena.alloc(Logged(1, log.clone()));
    arena.alloc_no_drop(Logged(2, log));
    thread::spawn(|| drop(arena)).join().unwrap();
    assert!(dropped.try_iter().eq([1]));
    assert_eq!(heap.stats().held_bytes, 0);
}

#[test]
fn a_panic_in_one_value_is_reported_and_stops_no_other() {
    struct Bomb(&'static str);

    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("{}", self.0);
        }
    }

    in_child(|| {
        let (report, reports) = mpsc::channel();
        tenure::on_finalize_error(move |error| report.send(error.to_string()).unwrap());
        let (log, dropped) = mpsc::channel();
        let mut arena = Arena::new();
        arena.alloc(Logged(1, log.clone()));
        arena.alloc(Bomb("older"));
        arena.alloc(Logged(2, log));
        arena.alloc(Bomb("newer"));
        arena.reset();
        assert!(dropped.try_iter().eq([2, 1]));
        let reports: Vec<String> = reports.try_iter().collect();
        assert!(reports.len() == 2 && reports[0].contains("newer") && reports[1].contains("older"));
    });
}

#[test]
fn values_without_a_drop_may_borrow_each_other() {
    struct Node<'a>(&'a str, Cell<Option<&'a Node<'a>>>);

    let arena = Arena::new();
    let first = &*arena.alloc_no_drop(Node(arena.alloc_str("first"), Cell::new(None)));
    let second = &*arena.alloc_no_drop(Node("second", Cell::new(Some(first))));
    first.1.set(Some(second));
    assert_eq!(first.1.get().unwrap().1.get().unwrap().0, "first");
    assert_eq!(arena.alloc_slice(&[1_u16, 2, 3]), [1, 2, 3]);
    assert_eq!(arena.alloc_slice::<u64>(&[]), [0; 0]);
    assert_eq!(arena.stats().live_objects, 0);
}

#[test]
fn a_reserved_capacity_is_exact_and_passing_either_part_adds_a_page() {
    let fill = || {
        let arena = Arena::with_capacity(4, 1024).unwrap();
        (0..4).for_each(|_| _ = arena.alloc(Box::new(0_u8)));
        arena
    };
    let arena = fill();
    arena.alloc([0_u8; 1024 - 4 * 8]);
    let stats = arena.stats();
    assert_eq!(
        (
            stats.pages,
            stats.total_objects,
            stats.live_objects,
            stats.free_objects
        ),
        (1, 4, 4, 0)
    );
    assert_eq!(
        (stats.total_storage, stats.used_storage, stats.free_storage),
        (1024, 1024, 0)
    );
    arena.alloc(0_u8);
    assert_eq!(arena.stats().pages, 2);

    let arena = fill();
    arena.eval(|| ForeignPtr::new(0_u8));
    assert_eq!((arena.stats().pages, arena.stats().live_objects), (2, 5));
}

#[test]
fn capacities_that_overflow_are_errors() {
    for (objects, storage) in [
        (usize::MAX, 0),
        (0, usize::MAX),
        (usize::MAX / 24, 64),
        (1 << 50, 1 << 50),
    ] {
        let error = Arena::with_capacity(objects, storage).unwrap_err();
        assert_eq!(error.cause(), AllocCause::TooLarge);
    }
    let arena = Arena::with_capacity(0, 0).unwrap();
    let huge = bytes(isize::MAX as usize - 8);
    assert_eq!(
        arena.try_alloc_layout(huge).unwrap_err().cause(),
        AllocCause::TooLarge
    );
    assert_eq!(
        arena.eval(|| tenure::alloc(huge)).unwrap_err().cause(),
        AllocCause::TooLarge
    );
    assert_eq!(*arena.alloc(7), 7);
}

#[test]
fn shrink_goes_back_to_the_first_page_and_keeps_the_peaks() {
    let (mut arena, heap) = arena_in_own_heap();
    let (first, held) = (arena.stats(), heap.stats().held_bytes);
    (0..100).for_each(|_| _ = arena.alloc([0_u8; 5000]));
    let pages = arena.stats().pages;
    arena.reset();
    assert!(pages > 1 && arena.stats().pages == pages);
    arena.shrink();
    let stats = arena.stats();
    assert_eq!(
        (stats.pages, stats.total_storage, stats.used_storage),
        (1, first.total_storage, 0)
    );
    assert!(stats.peak_storage >= 500_000 && stats.peak_pages == pages);
    assert_eq!(heap.stats().held_bytes, held);
}

#[test]
fn ever_larger_frames_do_not_keep_a_page_each() {
    let (mut arena, heap) = arena_in_own_heap();
    for size in (1..=200).map(|frame| frame * 40_000) {
        arena.try_alloc_layout(bytes(size)).unwrap();
        arena.reset();
    }
    assert!(heap.stats().held_bytes < 4 * 8_000_000);
}

#[test]
fn collections_allocate_through_a_borrowed_arena() {
    let arena = Arena::new();
    let mut squares = allocator_api2::vec::Vec::new_in(&arena);
    squares.extend((0..10_000_u64).map(|n| n * n));
    assert_eq!(squares[9_999], 9_999 * 9_999);
    assert!(arena.stats().used_storage >= 80_000);
}
