//! Where the finalizers of replaced values run, and what they may do.

use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use tenure::epoch::{self, StallCause};
use tenure::{AtomicForeignPtr, AtomicOptionForeignPtr, ForeignPtr, signal};

use crate::support::in_child;
use crate::{BRIEFLY, Finalized, alone, drain};

#[test]
fn a_lone_store_reclaims_at_once() {
    alone(|| {
        let finalized = Finalized::default();
        let cell = AtomicForeignPtr::new(finalized.object(0)).unwrap();
        for stores in 1..=10 {
            cell.store(finalized.object(stores)).unwrap();
            assert_eq!(finalized.count(), stores);
        }
    });
}

#[test]
fn a_lone_store_after_a_hot_loop_reclaims_at_once() {
    alone(|| {
        let cell = AtomicForeignPtr::new(ForeignPtr::new(0)).unwrap();
        (0..20_001).for_each(|value| cell.store(ForeignPtr::new(value)).unwrap());
        thread::sleep(BRIEFLY * 2);
        cell.store(ForeignPtr::new(0)).unwrap();
        assert_eq!(epoch::pending().count, 0);
    });
}

#[test]
fn readers_never_finalize_even_when_the_garbage_is_ripe() {
    alone(|| {
        let finalized = Finalized::default();
        let cell = AtomicForeignPtr::new(finalized.object(0)).unwrap();
        let guard = epoch::pin();
        // Joining waits for the writer's exit, at which it would collect.
        let store = || cell.store(ForeignPtr::new(1)).unwrap();
        thread::scope(|scope| scope.spawn(store).join()).unwrap();
        drop(guard);

        for _ in 0..2000 {
            assert_eq!(*cell.load() + *cell.load_full(), 2);
        }
        assert_eq!(finalized.count(), 0);
        epoch::collect();
        assert_eq!(finalized.count(), 1);
    });
}

#[test]
fn a_pinned_writer_finalizes_when_its_last_guard_goes() {
    alone(|| {
        let finalized = Finalized::default();
        let cell = AtomicForeignPtr::new(finalized.object(0)).unwrap();
        let (first, second) = (epoch::pin(), cell.load());
        cell.store(ForeignPtr::new(1)).unwrap();
        epoch::collect();
        drop(first);
        assert_eq!((*second, finalized.count()), (0, 0));
        drop(second);
        assert_eq!(finalized.count(), 1);
    });
}

#[test]
fn one_threads_values_are_finalized_in_the_order_that_they_were_replaced() {
    alone(|| {
        let (sender, log) = mpsc::channel();
        let cell = AtomicOptionForeignPtr::empty();
        let guard = epoch::pin();
        for value in 0..300 {
            let sender = sender.clone();
            let object = ForeignPtr::with_finalizer(value, move |value| sender.send(value));
            cell.store(Some(object)).unwrap();
        }
        drop((cell, guard));
        drain();
        assert!(log.try_iter().eq(0..300));
    });
}

#[test]
fn a_finalizer_may_load_store_collect_and_call_barrier() {
    alone(|| {
        let finalized = Finalized::default();
        let other = Arc::new(AtomicForeignPtr::new(finalized.object(1)).unwrap());
        let (sender, outcome) = mpsc::channel();
        let busy = ForeignPtr::with_finalizer(Arc::clone(&other), move |other| {
            other.update(|old| ForeignPtr::new(old + 1)).unwrap();
            epoch::collect();
            sender.send(epoch::barrier(Duration::MAX))
        });

        drop(AtomicForeignPtr::new(busy).unwrap());
        drain();
        let stalled = outcome.try_recv().unwrap().unwrap_err();
        assert_eq!(stalled.cause, StallCause::InFinalizer);
        assert_eq!((*other.load(), finalized.count()), (2, 1));
        assert_eq!(epoch::pending().count, 0);
    });
}

#[test]
fn a_finalizer_that_always_stores_again_hangs_nothing() {
    static CELL: AtomicOptionForeignPtr<()> = AtomicOptionForeignPtr::empty();
    fn renew((): ()) {
        let next = |old: Option<&()>| old.map(|()| ForeignPtr::with_finalizer((), renew));
        CELL.update(next).unwrap();
    }
    alone(|| {
        for _ in 0..2 {
            let object = ForeignPtr::with_finalizer((), renew);
            CELL.store(Some(object)).unwrap();
        }
        epoch::collect();
        let stalled = epoch::barrier(BRIEFLY).unwrap_err();
        assert_eq!(
            (stalled.cause, stalled.pending.count),
            (StallCause::TimedOut, 1)
        );
        CELL.store(None).unwrap();
        drain();
    });
}

#[test]
fn a_long_chain_of_cells_goes_with_its_head_and_needs_no_stack() {
    struct Link(#[allow(dead_code)] AtomicOptionForeignPtr<Link>);
    alone(|| {
        let finalized = Finalized::default();
        let chain = (0..20_000).fold(None, |next, _| {
            Some(finalized.object(Link(AtomicOptionForeignPtr::new(next).unwrap())))
        });
        drop(chain);
        assert_eq!((finalized.count(), epoch::pending().count), (20_000, 0));
    });
}

#[test]
fn a_panicking_finalizer_is_reported_and_stops_no_other() {
    in_child(|| {
        static REPORTS: Mutex<Vec<String>> = Mutex::new(Vec::new());
        tenure::on_finalize_error(|error| REPORTS.lock().unwrap().push(error.to_string()));
        let finalized = Finalized::default();
        let failing = ForeignPtr::with_finalizer(1, |_| -> () { panic!("close failed") });
        let values = [finalized.object(0), failing, finalized.object(2)];
        signal::scope(|| values.map(|value| drop(AtomicForeignPtr::new(value).unwrap())));

        drain();
        assert_eq!((finalized.count(), epoch::pending().count), (2, 0));
        let reports = REPORTS.lock().unwrap();
        assert!(matches!(&reports[..], [one] if one.contains("close failed")));
    });
}
