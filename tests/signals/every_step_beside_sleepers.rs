//! Threads that once used the library and now sleep add no instructions to another's calls.

use std::sync::OnceLock;
use std::sync::mpsc::Sender;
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
