//! Fibers inside signal and real-time scopes.

use std::sync::Arc;

use tenure::{ForeignPtr, Queue, realtime, signal};

use crate::Fiber;
use crate::support::{in_child, within};

fn waiting_in(queue: Queue) -> Fiber {
    Fiber::start(move |pause| realtime::scope(&queue, || pause.suspend(())))
}

/// Drops a new object, and returns whether that finalized it.
fn finalizes_at_once() -> bool {
    let witness = Arc::new(());
    drop(ForeignPtr::with_finalizer(Arc::clone(&witness), drop));
    Arc::strong_count(&witness) == 1
}

#[test]
fn scopes_end_in_the_order_in_which_they_began() {
    within(|| {
        let queues = [Queue::new(), Queue::new()];
        let [first, second] = queues.clone().map(waiting_in);
        first.finish();
        assert!(!finalizes_at_once());
        assert_eq!(queues.each_ref().map(Queue::drain), [0, 0]);
        second.finish();
        assert_eq!(queues.each_ref().map(Queue::drain), [0, 1]);
        assert!(finalizes_at_once());
    });
}

#[test]
fn a_scope_that_ends_elsewhere_ends_for_the_thread_that_began_it() {
    within(|| {
        waiting_in(Queue::new()).finish_elsewhere();
        assert!(finalizes_at_once());
        Fiber::start(|pause| signal::scope(|| pause.suspend(()))).finish_elsewhere();
        assert!(finalizes_at_once());
    });
}

#[test]
fn a_scope_that_ends_elsewhere_leaves_that_threads_scope_alone() {
    within(|| {
        let fiber = crate::elsewhere(|| waiting_in(Queue::new()));
        let queue = Queue::new();
        realtime::scope(&queue, || {
            fiber.finish();
            assert!(!finalizes_at_once());
        });
        assert_eq!(queue.drain(), 1);
    });
}

#[test]
fn a_queue_outlives_a_scope_that_ends_elsewhere_until_its_thread_has_caught_up() {
    in_child(|| {
        let live = || tenure::__private::library().stats().live_blocks;
        waiting_in(Queue::new()).finish_elsewhere();
        let held = live();
        signal::run_deferred();
        assert_eq!(live(), held - 1);
    });
}
