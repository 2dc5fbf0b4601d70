//! The clocks, the reclaimer and the cells.
//!
//! With `--cfg crossbeam_loom`, normal code pins on the real crossbeam-epoch and a scope on the
//! counters. Without it, both use the counters.

#![cfg(loom)]

use std::alloc::Layout;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::{Arc, atomic};
use std::time::Duration;

use loom::sync::atomic::{AtomicBool, AtomicPtr};
use loom::sync::mpsc;
use loom::thread::{self, JoinHandle};
use loom_tests::{Canary, Outcomes};
use tenure::{AtomicForeignPtr, ForeignPtr, Heap, Ptr, Reclaim, epoch, signal};

const PATIENCE: Duration = Duration::from_secs(1);

/// Where a thread does its work, and so which clock it uses and whether it reclaims.
#[derive(Clone, Copy)]
enum Code {
    Normal,
    Handler,
}

impl Code {
    fn run<R>(self, body: impl FnOnce() -> R) -> R {
        match self {
            Self::Normal => body(),
            Self::Handler => signal::scope(body),
        }
    }
}

/// A cell and its count of finalizations. Neither the count nor the `Arc` orders any threads.
#[derive(Clone)]
struct Shared {
    cell: Arc<AtomicForeignPtr<Canary>>,
    finalized: Arc<atomic::AtomicUsize>,
}

impl Shared {
    fn new() -> Self {
        let finalized = Arc::default();
        let cell = Arc::new(AtomicForeignPtr::new(value(0, &finalized)).unwrap());
        Self { cell, finalized }
    }

    fn store(&self, number: usize) {
        self.cell.store(value(number, &self.finalized)).unwrap();
    }

    fn finalized(&self) -> usize {
        self.finalized.load(Relaxed)
    }

    fn spawn(&self, code: Code, body: fn(&Self)) -> Worker {
        let shared = self.clone();
        Worker::spawn(move || code.run(|| body(&shared)))
    }

    /// Reads twice, with a chance for the others to run between.
    fn read(&self) {
        let guard = epoch::pin();
        let first = self.cell.load_with(&guard);
        let second = self.cell.load_with(&guard);
        assert!(first.get() <= second.get());
    }
}

fn value(number: usize, finalized: &Arc<atomic::AtomicUsize>) -> ForeignPtr<Canary> {
    let finalized = Arc::clone(finalized);
    ForeignPtr::with_finalizer(Canary::new(number), move |canary| {
        drop(canary);
        finalized.fetch_add(1, Relaxed);
    })
}

/// A thread that exits only once the search is over. Leaving the collector is crossbeam's own
/// protocol, and would multiply the executions by thousands.
struct Worker {
    has_worked: mpsc::Receiver<()>,
    thread: JoinHandle<()>,
}

impl Worker {
    fn spawn(work: impl Fn() + 'static) -> Self {
        let (worked, has_worked) = mpsc::channel();
        let thread = thread::spawn(move || {
            work();
            worked.send(()).unwrap();
            thread::park();
        });
        Self { has_worked, thread }
    }
}

fn join(workers: impl IntoIterator<Item = Worker>) {
    let workers = Vec::from_iter(workers);
    (workers.iter()).for_each(|worker| worker.has_worked.recv().unwrap());
    loom::skip_branch();
    for Worker { thread, .. } in workers {
        thread.thread().unpark();
        thread.join().unwrap();
    }
}

/// Stores `stores` times beside `readers`, and checks that they sometimes let it reclaim.
fn store_against(readers: &'static [Code], stores: usize) {
    let reclaimed = Arc::new(Outcomes::new());
    let noted = Arc::clone(&reclaimed);
    tenure::model(move || {
        let shared = Shared::new();
        let threads = Vec::from_iter(readers.iter().map(|&code| shared.spawn(code, Shared::read)));
        (1..=stores).for_each(|number| shared.store(number));
        noted.note(shared.finalized() == stores);
        join(threads);
    });
    reclaimed.assert_both("the stores reclaimed all that they replaced");
}

#[test]
fn store_against_load() {
    store_against(&[Code::Normal], 1);
}

#[test]
fn store_against_a_handlers_load() {
    store_against(&[Code::Handler], 1);
}

#[test]
fn store_against_a_reader_on_each_clock() {
    store_against(&[Code::Normal, Code::Handler], 1);
}

/// The reader may choose its counter before a flip, and raise it after.
#[test]
fn two_stores_against_a_handlers_load() {
    store_against(&[Code::Handler], 2);
}

#[test]
fn a_handler_stores_while_others_read_and_collect() {
    static RECLAIMED: Outcomes = Outcomes::new();
    tenure::model(|| {
        let shared = Shared::new();
        let writer = shared.spawn(Code::Handler, |shared| shared.store(1));
        let reader = shared.spawn(Code::Handler, Shared::read);
        // Lets the writer go first without spending a preemption.
        thread::yield_now();
        epoch::collect();
        RECLAIMED.note(shared.finalized() == 1);
        join([writer, reader]);
    });
    RECLAIMED.assert_both("collect reclaimed the handler's garbage");
}

#[test]
fn load_full_against_store() {
    static RECLAIMED: Outcomes = Outcomes::new();
    tenure::model(|| {
        let shared = Shared::new();
        let reader = shared.spawn(Code::Normal, |shared| {
            assert!(shared.cell.load_full().get() <= 1)
        });
        shared.store(1);
        RECLAIMED.note(shared.finalized() == 1);
        join([reader]);
    });
    RECLAIMED.assert_both("the store finalized the old value");
}

#[test]
fn two_swaps_each_get_a_whole_value_and_never_the_same() {
    static RECLAIMED: Outcomes = Outcomes::new();
    tenure::model(|| {
        let shared = Shared::new();
        let swap = |shared: &Shared, number| {
            let new = value(number, &shared.finalized);
            shared.cell.swap(new).unwrap().get()
        };
        let other = shared.clone();
        let other = thread::spawn(move || (signal::scope(|| swap(&other, 1)), other));
        let ours = swap(&shared, 2);
        RECLAIMED.note(shared.finalized() == 2);
        let (theirs, _) = other.join().unwrap();
        assert_eq!(ours + theirs + shared.cell.load().get(), 1 + 2);
    });
    RECLAIMED.assert_both("one thread reclaimed for both");
}

#[test]
fn two_updates_both_count() {
    static RECLAIMED: Outcomes = Outcomes::new();
    fn add_one(shared: &Shared) {
        let next = |old: &Canary| value(old.get() + 1, &shared.finalized);
        shared.cell.update(next).unwrap();
    }
    tenure::model(|| {
        let shared = Shared::new();
        let other = shared.spawn(Code::Handler, add_one);
        add_one(&shared);
        RECLAIMED.note(shared.finalized() > 0);
        join([other]);
        assert_eq!(shared.cell.load().get(), 2);
    });
    RECLAIMED.assert_both("an update reclaimed");
}

/// A nested crossbeam pin has no fence, so only the exchange publishes the new value.
#[test]
fn a_pinned_threads_update_against_load() {
    static SEEN: Outcomes = Outcomes::new();
    tenure::model(|| {
        let shared = Shared::new();
        let guard = epoch::pin();
        let reader = shared.spawn(Code::Handler, |shared| {
            SEEN.note(shared.cell.load().get() == 1)
        });
        (shared.cell.update(|_| value(1, &shared.finalized))).unwrap();
        join([reader]);
        drop(guard);
    });
    SEEN.assert_both("the reader saw the new value");
}

#[test]
fn a_barrier_returns_only_after_another_threads_finalizer() {
    static RECLAIMED: Outcomes = Outcomes::new();
    tenure::model(|| {
        let (main, ran) = (thread::current().id(), Arc::new(AtomicBool::new(false)));
        let object = ForeignPtr::with_finalizer(Arc::clone(&ran), move |ran| {
            RECLAIMED.note(thread::current().id() != main);
            ran.store(true, Relaxed);
        });
        signal::scope(|| drop(AtomicForeignPtr::new(object).unwrap()));
        let collector = Worker::spawn(epoch::collect);
        epoch::barrier(PATIENCE).unwrap();
        assert!(ran.load(Relaxed) && epoch::pending().count == 0);
        join([collector]);
    });
    RECLAIMED.assert_both("the other thread ran the finalizer");
}

/// crossbeam collects on a thread's first pin, so a third thread may be the one that sees the
/// reader leave. The steps are put in order behind loom's back, which synchronizes nothing.
#[test]
fn another_threads_pin_may_end_the_grace_period() {
    static STEP: atomic::AtomicUsize = atomic::AtomicUsize::new(0);
    static RECLAIMED: atomic::AtomicBool = atomic::AtomicBool::new(false);
    fn step<R>(number: usize, work: impl FnOnce() -> R) -> R {
        while STEP.load(Relaxed) != number {
            thread::yield_now();
        }
        if number == 3 {
            loom::explore();
        }
        let result = work();
        STEP.store((number + 1) % 5, Relaxed);
        result
    }
    tenure::model(|| {
        // Searching the waits of the first steps would never end.
        loom::stop_exploring();
        // A first pin moves the epoch on, so the writer and the reader get theirs done.
        drop(epoch::pin());
        let shared = Shared::new();
        let reader = shared.spawn(Code::Normal, |shared| {
            drop(epoch::pin());
            let loaded = step(0, || shared.cell.load());
            step(2, move || assert_eq!(loaded.get(), 0));
        });
        let passer_by = Worker::spawn(|| step(3, || drop(epoch::pin())));
        step(1, || shared.store(1));
        step(4, epoch::collect);
        RECLAIMED.fetch_or(shared.finalized() == 1, Relaxed);
        join([reader, passer_by]);
    });
    assert!(RECLAIMED.load(Relaxed));
}

/// One thread unlinks a raw block and gives it to `dispose`, one reads it, and one collects.
fn raw_block_against_a_reader(reclaim: Reclaim, dispose: fn(Ptr<usize>)) {
    let reclaimed = Arc::new(Outcomes::new());
    let noted = Arc::clone(&reclaimed);
    tenure::model(move || {
        let heap = Heap::builder().reclaim(reclaim).build().unwrap();
        let block = heap.alloc(Layout::new::<usize>()).unwrap().cast::<usize>();
        // SAFETY: the block is ours.
        unsafe { block.write(7) };
        let head = Arc::new(AtomicPtr::new(block.as_raw()));

        let link = Arc::clone(&head);
        let writer = Worker::spawn(move || {
            signal::scope(|| dispose(Ptr::new(link.swap(ptr::null_mut(), AcqRel))));
        });
        let reader = Worker::spawn(move || {
            signal::scope(|| {
                let _guard = epoch::pin();
                let block = Ptr::new(head.load(Acquire));
                // A second look, where loom may switch threads.
                head.load(Relaxed);
                // SAFETY: we were pinned before we found the block.
                assert!(block.is_null() || unsafe { block.read() } == 7);
            });
        });
        thread::yield_now();
        epoch::collect();
        noted.note(heap.stats().live_blocks == 0 && epoch::pending().count == 0);
        join([writer, reader]);
    });
    reclaimed.assert_both("collect freed the block");
}

#[test]
fn free_on_an_epoch_heap_against_a_reader() {
    // SAFETY: the block is live, and has been unlinked.
    raw_block_against_a_reader(Reclaim::Epoch, |block| unsafe { tenure::free(block) });
}

#[test]
fn retire_against_a_reader() {
    // SAFETY: the block is live, and has been unlinked.
    let retire = |block| unsafe { epoch::retire(block) }.unwrap();
    raw_block_against_a_reader(Reclaim::Immediate, retire);
}
