//! Sleeping threads and their heaps add no instructions to another thread's calls, and a handler
//! may interrupt the steps that see to that.

use std::alloc::Layout;
use std::sync::mpsc::Sender;
use std::sync::{Mutex, OnceLock};
use std::thread;
use std::time::Duration;

use tenure::{AtomicForeignPtr, ForeignPtr, Heap, Reclaim, epoch, signal};

use crate::blocks::*;
use crate::bystanders::then_sleep;
use crate::stepper::{self, interrupt_everywhere};
use crate::support::{PATIENCE, in_child};

/// The fewest steps of a few calls, since some also refill a cache or note a tick of the clock.
fn steps(mut call: impl FnMut()) -> usize {
    (0..5).map(|_| stepper::count(&mut call)).min().unwrap()
}

/// Threads that have pinned, and that a scan has since found idle.
fn past_readers(count: usize) -> Vec<Sender<()>> {
    let sleeper = |_| then_sleep(|| drop(epoch::pin())).1;
    let sleepers = (0..count).map(sleeper).collect();
    // Scans drop idle readers once in a tick of the coarse clock.
    thread::sleep(Duration::from_millis(25));
    drop(AtomicForeignPtr::new(ForeignPtr::new(String::new())));
    sleepers
}

fn epoch_heap() -> &'static Heap {
    static HEAP: OnceLock<Heap> = OnceLock::new();
    HEAP.get_or_init(|| Heap::builder().reclaim(Reclaim::Epoch).build().unwrap())
}

/// The block is a batch by itself, so the free scans for readers.
fn free_a_batch() {
    // SAFETY: the block is live, and is not used again.
    unsafe { tenure::free(epoch_heap().alloc(bytes(256 * KIB)).unwrap()) };
}

#[test]
fn past_readers_slow_no_load_store_or_free() {
    in_child(|| {
        let cell = AtomicForeignPtr::new(ForeignPtr::new(String::new())).unwrap();
        let store = || cell.store(ForeignPtr::new(String::new())).unwrap();
        let measure = || {
            let load = steps(|| drop(cell.load()));
            let alone = [load, steps(store), steps(free_a_batch)];
            let _guard = epoch::pin();
            (alone, steps(store))
        };
        let _few = past_readers(10);
        let (before, pinned_before) = measure();
        epoch::barrier(PATIENCE).unwrap();
        let _many = past_readers(400);
        let (after, pinned_after) = measure();
        // A scan would take several steps for each of the 400.
        let is_flat = |(before, after): (usize, usize)| after < before + 400;
        assert!(
            before.into_iter().zip(after).all(is_flat),
            "{before:?} {after:?}"
        );
        assert!(
            is_flat((pinned_before, pinned_after)),
            "{pinned_before} {pinned_after}"
        );
    });
}

#[test]
fn a_dropped_readers_pin_holds_for_a_handler_at_any_step() {
    fn assert_pinned() {
        let before = epoch::pending().count;
        free_a_batch();
        assert!(epoch::pending().count > before);
    }

    fn pin_in_a_handler() {
        signal::scope(|| {
            let _guard = epoch::pin();
            assert_pinned();
        });
    }

    in_child(|| {
        free_a_batch();
        signal::scope(|| drop(epoch::pin()));
        let _sleepers = past_readers(10);
        interrupt_everywhere(epoch::pin, pin_in_a_handler, |guard| {
            // The handler's block may have been retired before this pin began.
            epoch::collect();
            assert_pinned();
            drop(guard);
            epoch::barrier(PATIENCE).unwrap();
        });
    });
}

/// A heap that retains its memory has an extent for each such block.
#[test]
fn full_extents_slow_no_aligned_allocation() {
    in_child(|| {
        let layout = Layout::from_size_align(SLICE, 4 * SLICE).unwrap();
        let beside = |extents: usize| {
            let heap = Heap::builder().retain(true).build().unwrap();
            let _kept =
                Vec::from_iter((0..extents).map(|_| Block::try_new(&heap, layout).unwrap()));
            // SAFETY: the block is live, and is not used again.
            let reuse_the_last = || unsafe { tenure::free(heap.alloc(layout).unwrap()) };
            reuse_the_last();
            reuse_the_last();
            stepper::count(reuse_the_last)
        };
        let (few, many) = (beside(50), beside(500));
        assert!(many < 3 * few, "{few} {many}");
    });
}

fn for_signals(shared: bool) -> Heap {
    let builder = Heap::builder().for_signals(true).shared(shared);
    builder.build().unwrap()
}

#[test]
fn heaps_for_signals_slow_no_scope_whether_they_live_or_have_gone() {
    in_child(|| {
        let scope = || stepper::count(|| signal::scope(|| ()));
        // A scope's cost after each change, since none may leave it a search.
        let measure = || {
            [true, false].map(|shared| {
                let [oldest, middle, newest] = [(); 3].map(|()| for_signals(shared));
                let after_building = scope();
                drop((middle, newest));
                let after_dropping = scope();
                drop(oldest);
                after_building.max(after_dropping).max(scope())
            })
        };
        let _first = for_signals(true);
        measure();
        let before = measure();
        let assert_flat = |after: [usize; 2]| {
            let is_flat = |kind: usize| after[kind] < before[kind] + 200;
            assert!(is_flat(0) && is_flat(1), "{before:?} {after:?}");
        };
        let others = Vec::from_iter((0..200).map(|_| then_sleep(|| for_signals(false))));
        let shared = Vec::from_iter((0..200).map(|_| for_signals(true)));
        assert_flat(measure());
        drop((others, shared));
        assert_flat(measure());
    });
}

#[test]
fn a_heap_for_signals_can_come_and_go_under_a_handler_that_drops_its_neighbour() {
    static NEIGHBOUR: Mutex<Option<Heap>> = Mutex::new(None);

    fn replace_the_neighbour() {
        drop(NEIGHBOUR.lock().unwrap().take());
        assert!(signal::scope(Heap::current) != *Heap::standard());
        *NEIGHBOUR.lock().unwrap() = Some(for_signals(true));
    }

    in_child(|| {
        let oldest = for_signals(true);
        replace_the_neighbour();
        let come_and_go = || drop(for_signals(true));
        come_and_go();
        interrupt_everywhere(come_and_go, replace_the_neighbour, |()| {
            let neighbour = NEIGHBOUR.lock().unwrap().take();
            assert!(Some(signal::scope(Heap::current)) == neighbour);
            drop(neighbour);
            assert!(signal::scope(Heap::current) == oldest);
        });
    });
}
