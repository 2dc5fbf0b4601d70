//! Threads that race on the same objects.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Barrier};
use std::time::Duration;
use std::{panic, thread};

use tenure::{Finalizable, ForeignBuilder, ForeignPtr, Heap};

use crate::support::within;
use crate::witness::{Log, OnDrop};

const ROUNDS: usize = 1000;

/// What happened to one object.
#[derive(Default)]
struct Record {
    borrowers: AtomicUsize,
    accepted: AtomicUsize,
    added_ran: AtomicUsize,
    value_ran: AtomicUsize,
    is_wrong: AtomicBool,
}

impl Record {
    fn expect(&self, condition: bool) {
        self.is_wrong.fetch_or(!condition, SeqCst);
    }

    /// Notes a finalizer that must precede the value's.
    fn ran_added(&self) {
        self.expect(self.value_ran.load(SeqCst) == 0);
        self.added_ran.fetch_add(1, SeqCst);
    }
}

type Handle = ForeignPtr<Arc<Record>>;
type Role = fn(Handle, &Arc<Record>);

/// Gives each role a thread and a handle of each object, and keeps the threads in step.
fn race(roles: &'static [Role]) {
    within(move || {
        let heap = Heap::new().unwrap();
        let records: Vec<Arc<Record>> = (0..ROUNDS).map(|_| Arc::default()).collect();
        let finalizer = |record: Arc<Record>| {
            record.expect(record.borrowers.load(SeqCst) == 0);
            record.value_ran.fetch_add(1, SeqCst);
        };
        let make = |record: &Arc<_>| ForeignPtr::with_finalizer(Arc::clone(record), finalizer);
        let handles: Vec<_> = heap.enter(|| records.iter().map(make).collect());
        let step = Barrier::new(roles.len());
        thread::scope(|scope| {
            for (role, handles) in roles.iter().zip(vec![handles; roles.len()]) {
                let (records, step, heap) = (&records, &step, &heap);
                scope.spawn(move || {
                    for (round, handle) in handles.into_iter().enumerate() {
                        step.wait();
                        heap.enter(|| role(handle, &records[round]));
                    }
                });
            }
        });
        for record in records {
            assert!(!record.is_wrong.load(SeqCst), "a finalizer ran out of turn");
            assert_eq!(record.value_ran.load(SeqCst), 1);
            assert_eq!(record.added_ran.load(SeqCst), record.accepted.load(SeqCst));
        }
        assert_eq!(heap.stats().live_blocks, 0);
    });
}

/// Lets the other roles run, even if they share this core.
fn pause() {
    thread::sleep(Duration::from_micros(1));
}

fn borrow(handle: Handle, _: &Arc<Record>) {
    for _ in 0..3 {
        _ = handle.with(|record| {
            record.borrowers.fetch_add(1, SeqCst);
            pause();
            record.expect(record.value_ran.load(SeqCst) + record.added_ran.load(SeqCst) == 0);
            record.borrowers.fetch_sub(1, SeqCst);
        });
    }
}

fn add(handle: Handle, record: &Arc<Record>) {
    let own = Arc::clone(record);
    let is_accepted = handle.add_finalizer(move || own.ran_added()).is_ok();
    record.accepted.fetch_add(is_accepted.into(), SeqCst);
}

fn finalize(handle: Handle, _: &Arc<Record>) {
    handle.finalize().unwrap();
}

#[test]
fn with_add_finalize_and_drop_race_and_each_finalizer_runs_once() {
    race(&[borrow, add, finalize, finalize, |handle, _| drop(handle)]);
}

#[test]
fn last_drop_races_with_upgrades_and_additions() {
    race(&[add, |handle, record| {
        let weak = handle.downgrade();
        drop(handle);
        if let Some(handle) = weak.upgrade() {
            record.expect(!handle.is_closed());
            borrow(handle, record);
        }
    }]);
}

#[test]
fn children_race_with_their_parents_finalize() {
    fn adopt(handle: Handle, record: &Arc<Record>) {
        let child = handle.child((), |(), record| record.ran_added());
        pause();
        let is_handed_back = child.is_err_and(|mut error| error.take_value::<()>().is_some());
        record.accepted.fetch_add((!is_handed_back).into(), SeqCst);
    }

    race(&[adopt, adopt, finalize]);
}

#[test]
fn guard_finalizes_during_unwinding_while_another_thread_drops() {
    race(&[
        |handle, _| drop(handle),
        |handle, _| {
            let unwound = panic::catch_unwind(panic::AssertUnwindSafe(|| {
                let _guard = OnDrop::new(move || _ = handle.finalize().unwrap());
                panic::resume_unwind(Box::new(()));
            }));
            assert!(unwound.is_err());
        },
    ]);
}

#[test]
fn object_is_not_finalized_before_it_has_joined_all_its_parents() {
    within(|| {
        for _ in 0..4 {
            let heap = Heap::builder().track(true).build().unwrap();
            let (other, closing) = (ForeignPtr::new(()), ForeignPtr::new(()));
            let sibling = other.child((), |(), ()| ()).unwrap();
            // So many parents make joining them slow enough to be interrupted.
            let builder = (0..50_000).fold(ForeignBuilder::new(), |plan, _| plan.parent(&other));
            let listed = Log::new();
            let (log, tracked) = (listed.clone(), heap.clone());
            let finalizer = move |()| log.push(tracked.live_objects().unwrap().len());
            let child = thread::scope(|scope| {
                scope.spawn(|| {
                    while format!("{closing:?}").contains("borrowers: 0") {
                        pause();
                    }
                    pause();
                    closing.finalize().unwrap();
                });
                builder.parent(&closing).heap(&heap).build((), finalizer)
            });
            assert_eq!(listed.take(), [1], "it ran while the object was half made");
            assert!(child.is_err() || child.is_ok_and(|child| child.is_finalized()));
            other.finalize().unwrap();
            assert!(sibling.is_finalized() && other.is_finalized() && closing.is_finalized());
        }
    });
}
