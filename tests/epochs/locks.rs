//! Whose finalizers a call may run, given that its caller may hold a lock.

use std::alloc::Layout;
use std::sync::mpsc;
use std::time::Duration;
use std::{iter, thread};

use tenure::epoch::{self, StallCause};
use tenure::{
    AtomicForeignPtr, AtomicOptionForeignPtr, Finalizable, ForeignBuilder, ForeignPtr, MutVar,
    Queue, signal,
};

use crate::{BRIEFLY, Finalized, Sleeper, alone, drain};

/// A cell whose first value was replaced while a reader held it back. The reader has left.
fn cell_with_a_waiting_value(finalized: &Finalized) -> AtomicOptionForeignPtr<usize> {
    let cell = AtomicOptionForeignPtr::new(Some(finalized.object(0))).unwrap();
    let _reader = Sleeper::after(epoch::pin);
    cell.store(None).unwrap();
    cell
}

/// Every call that reclaims by itself, on cells and blocks of its own.
fn write_elsewhere() {
    let ours = Finalized::default();
    let cell = AtomicForeignPtr::new(ours.object(0_usize)).unwrap();
    for value in 0..600 {
        cell.store(ForeignPtr::new(value)).unwrap();
        cell.store(ours.object(value)).unwrap();
        let _pinned = cell.load();
        cell.update(|old| ForeignPtr::new(old + 1)).unwrap();
        // SAFETY: the block is live, and nobody else knows of it.
        unsafe { epoch::retire(tenure::alloc(Layout::new::<u64>()).unwrap()) }.unwrap();
    }
    drop(cell);
    assert_eq!(ours.count(), 601);
}

#[test]
fn a_write_runs_no_other_cells_finalizers() {
    alone(|| {
        let finalized = Finalized::default();
        let _live = cell_with_a_waiting_value(&finalized);
        let dropped = AtomicForeignPtr::new(finalized.object(0_usize)).unwrap();
        signal::scope(|| drop(dropped));

        write_elsewhere();
        assert_eq!(finalized.count(), 0);
        epoch::collect();
        assert_eq!(finalized.count(), 2);
    });
}

#[test]
fn a_finalizer_added_after_the_value_left_is_not_run_by_another_cell() {
    alone(|| {
        let (sender, log) = mpsc::channel();
        let value = ForeignPtr::new(0);
        let cell = AtomicForeignPtr::new(value.clone()).unwrap();
        signal::scope(|| cell.store(ForeignPtr::new(1))).unwrap();
        value.add_finalizer(move || sender.send(())).unwrap();
        drop(value);

        write_elsewhere();
        assert_eq!(log.try_iter().count(), 0);
        drop(cell);
        assert_eq!(log.try_iter().count(), 1);
    });
}

#[test]
fn every_kind_of_write_finalizes_what_its_own_cell_left() {
    type Cell = AtomicOptionForeignPtr<usize>;
    let writes: [fn(Cell) -> Option<Cell>; 4] = [
        |cell| cell.store(Some(ForeignPtr::new(1))).ok().map(|()| cell),
        |cell| cell.update(|_| None).ok().map(|_| cell),
        |cell| cell.take().is_none().then_some(cell),
        |_dropped| None,
    ];
    alone(move || {
        for (index, write) in writes.into_iter().enumerate() {
            let finalized = Finalized::default();
            let moved = Box::new(cell_with_a_waiting_value(&finalized));
            assert_eq!(finalized.count(), 0);
            let _cell = write(*moved);
            assert_eq!(finalized.count(), 1, "write {index}");
        }
    });
}

#[test]
fn a_hot_loop_leaves_no_finalizer_behind() {
    alone(|| {
        let finalized = Finalized::default();
        let cell = AtomicForeignPtr::new(finalized.object(0)).unwrap();
        let values = Vec::from_iter(iter::repeat_with(|| finalized.object(0)).take(5000));
        for (stores, value) in (1..).zip(values) {
            cell.store(value).unwrap();
            assert_eq!(finalized.count(), stores);
        }
    });
}

#[test]
fn what_a_reader_held_back_is_finalized_when_a_writer_exits() {
    alone(|| {
        let finalized = Finalized::default();
        let counted = finalized.clone();
        let writer = Sleeper::after(move || std::mem::forget(cell_with_a_waiting_value(&counted)));
        let reader = thread::spawn(|| drop(epoch::pin()));
        reader.join().unwrap();
        assert_eq!(finalized.count(), 0);
        drop(writer);
        assert_eq!(finalized.count(), 1);

        let _cell = cell_with_a_waiting_value(&finalized);
        let another_writer = thread::spawn(|| drop(AtomicForeignPtr::new(ForeignPtr::new(0))));
        another_writer.join().unwrap();
        assert_eq!((finalized.count(), epoch::pending().count), (2, 0));
    });
}

#[test]
fn run_deferred_and_a_queues_thread_finalize_what_scopes_retired() {
    alone(|| {
        let (sender, log) = mpsc::channel();
        let retire_in_a_scope = || {
            let value = ForeignPtr::with_finalizer(sender.clone(), |sender| sender.send(()));
            let cell = AtomicForeignPtr::new(value).unwrap();
            signal::scope(|| drop(cell));
        };
        retire_in_a_scope();
        signal::run_deferred();
        assert_eq!(log.try_iter().count(), 1);

        let _queue = Queue::spawn();
        retire_in_a_scope();
        log.recv_timeout(Duration::from_secs(20)).unwrap();
    });
}

#[test]
fn a_spawned_queue_does_not_wait_for_a_cells_finalizer() {
    alone(|| {
        let queue = Queue::spawn();
        let (started, has_started) = mpsc::channel();
        let (release, is_released) = mpsc::channel::<()>();
        let value = ForeignPtr::with_finalizer((), move |()| {
            started.send(()).unwrap();
            is_released.recv().unwrap_err();
        });
        let cell = AtomicForeignPtr::new(value).unwrap();
        signal::scope(|| drop(cell));
        has_started.recv().unwrap();

        let (sender, log) = mpsc::channel();
        let report = move |()| sender.send(thread::current().id());
        let posted = ForeignBuilder::new().run_on(&queue).build((), report);
        drop(posted.unwrap());
        drop(queue);
        assert_ne!(log.try_recv().unwrap(), thread::current().id());
        drop(release);
        drain();
    });
}

#[test]
fn cells_that_are_dropped_beside_readers_do_not_gather() {
    alone(|| {
        let finalized = Finalized::default();
        for dropped in 1..=200 {
            let _reader = Sleeper::after(epoch::pin);
            drop(AtomicForeignPtr::new(finalized.object(0)).unwrap());
            assert!(dropped - finalized.count() <= 33);
        }
    });
}

#[test]
fn a_write_in_a_variables_update_finalizes_after_it_and_a_barrier_waits_for_that() {
    alone(|| {
        let finalized = Finalized::default();
        let cell = AtomicForeignPtr::new(finalized.object(0)).unwrap();
        let write_twice = |(): &mut ()| {
            cell.store(finalized.object(1)).unwrap();
            let elsewhere = thread::spawn(|| epoch::barrier(BRIEFLY)).join().unwrap();
            cell.store(finalized.object(2)).unwrap();
            (
                elsewhere.map_err(|stalled| stalled.cause),
                finalized.count(),
            )
        };
        let inside = MutVar::new(()).update(write_twice).unwrap();
        assert_eq!(inside, (Err(StallCause::TimedOut), 0));
        assert_eq!((finalized.count(), epoch::pending().count), (2, 0));
    });
}

#[test]
fn a_barrier_in_a_variables_update_fails_only_if_finalizers_are_outstanding() {
    alone(|| {
        let (finalized, variable) = (Finalized::default(), MutVar::new(()));
        let barrier = || variable.update(|()| epoch::barrier(Duration::MAX)).unwrap();
        signal::scope(|| drop(AtomicForeignPtr::new(ForeignPtr::new(0))));
        assert_eq!((barrier(), epoch::pending().count), (Ok(()), 0));

        let _cell = cell_with_a_waiting_value(&finalized);
        assert_eq!(barrier().unwrap_err().cause, StallCause::Postponed);
        drain();
        assert_eq!(finalized.count(), 1);
    });
}

#[test]
fn cells_deep_in_other_finalizers_are_finalized_with_them() {
    #[allow(dead_code, reason = "it is only dropped")]
    struct Link(AtomicForeignPtr<u8>, Option<ForeignPtr<Link>>);
    alone(|| {
        let finalized = Finalized::default();
        let list = (0..1000).fold(None, |next, _| {
            let cell = AtomicForeignPtr::new(finalized.object(0)).unwrap();
            Some(ForeignPtr::new(Link(cell, next)))
        });
        drop(list);
        assert_eq!((finalized.count(), epoch::pending().count), (1000, 0));
    });
}
