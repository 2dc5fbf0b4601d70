//! Readers beside writers, and threads that come and go.

use std::alloc::Layout;
use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, mpsc};
use std::thread;

use tenure::epoch::{self, Guard};
use tenure::{AtomicForeignPtr, ForeignBuilder, ForeignPtr, Heap};

use crate::{BRIEFLY, Finalized, alone, drain};

#[test]
fn readers_see_whole_rising_versions_and_run_no_finalizer() {
    const LAST: usize = 20_000;
    static ON_A_READER: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static IS_READER: Cell<bool> = const { Cell::new(false) });

    alone(|| {
        let heap = Heap::new().unwrap();
        let version = |number| {
            let note = |_| _ = ON_A_READER.fetch_add(IS_READER.get().into(), SeqCst);
            let built = ForeignBuilder::new().heap(&heap).build([number; 16], note);
            built.unwrap()
        };
        let first = version(0);
        let size = heap.stats().live_bytes;
        let (cell, done) = (
            AtomicForeignPtr::new(first).unwrap(),
            AtomicBool::new(false),
        );

        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    IS_READER.set(true);
                    let mut newest = 0;
                    while !done.load(SeqCst) {
                        let loaded = cell.load();
                        let number = loaded[0];
                        thread::yield_now();
                        assert!((newest..=LAST).contains(&number));
                        assert_eq!(*loaded, [number; 16]);
                        newest = number;
                    }
                });
            }
            scope.spawn(|| {
                while !done.load(SeqCst) {
                    let block = heap.alloc(Layout::array::<u8>(size).unwrap()).unwrap();
                    // SAFETY: the block is ours, and has `size` bytes.
                    unsafe {
                        block.as_raw().write_bytes(0xFF, size);
                        tenure::free(block);
                    }
                }
            });
            (1..=LAST).for_each(|number| cell.store(version(number)).unwrap());
            done.store(true, SeqCst);
        });

        drop(cell);
        drain();
        assert_eq!((ON_A_READER.load(SeqCst), heap.stats().live_blocks), (0, 0));
    });
}

/// Runs a function among its thread's local destructors.
struct AtExit(Option<Box<dyn FnOnce()>>);

impl Drop for AtExit {
    fn drop(&mut self) {
        self.0.take().unwrap()();
    }
}

#[test]
fn a_thread_may_pin_store_and_reclaim_in_its_local_destructors() {
    thread_local!(static LAST_WORDS: Cell<Option<AtExit>> = const { Cell::new(None) });
    alone(|| {
        // Locals die newest first, so these are: never joined, still a member, and has left.
        for pins in [[false, false], [true, false], [false, true]] {
            let (sender, seen) = mpsc::channel();
            let last_words = move || {
                let finalized = Finalized::default();
                let cell = AtomicForeignPtr::new(finalized.object(1)).unwrap();
                let old = cell.load();
                cell.store(ForeignPtr::new(2)).unwrap();
                thread::spawn(epoch::collect).join().unwrap();
                let while_pinned = (*old, finalized.count());
                drop(old);
                drain();
                sender.send((while_pinned, finalized.count())).unwrap();
            };
            let exiting = thread::spawn(move || {
                drop(pins[0].then(epoch::pin));
                LAST_WORDS.set(Some(AtExit(Some(Box::new(last_words)))));
                drop(pins[1].then(epoch::pin));
            });
            exiting.join().unwrap();
            assert_eq!(seen.try_recv(), Ok(((1, 0), 1)));
        }
    });
}

#[test]
fn a_guard_kept_in_a_thread_local_holds_until_it_is_dropped() {
    thread_local!(static KEPT: RefCell<Option<(AtExit, Guard)>> = const { RefCell::new(None) });
    alone(|| {
        let (dying, is_dying) = mpsc::channel();
        let (gate, passes) = mpsc::channel::<()>();
        let linger = move || {
            dying.send(()).unwrap();
            passes.recv().unwrap_err();
        };
        let exiting = thread::spawn(|| {
            let kept = || (AtExit(Some(Box::new(linger))), epoch::pin());
            KEPT.with_borrow_mut(|slot| *slot = Some(kept()));
        });
        is_dying.recv().unwrap();

        drop(AtomicForeignPtr::new(ForeignPtr::new(1)).unwrap());
        assert!(epoch::barrier(BRIEFLY).is_err());
        drop(gate);
        exiting.join().unwrap();
        drain();
    });
}

#[test]
fn threads_that_store_once_and_exit_leave_no_garbage() {
    alone(|| {
        let cell = Arc::new(AtomicForeignPtr::new(ForeignPtr::new(0)).unwrap());
        for value in 0..200 {
            let cell = Arc::clone(&cell);
            let store = move || cell.store(ForeignPtr::new(value)).unwrap();
            thread::spawn(store).join().unwrap();
            assert_eq!(epoch::pending().count, 0);
        }
    });
}

#[test]
fn the_collectors_memory_does_not_grow_with_readers_that_came_and_went() {
    fn in_use_after(threads: usize) -> usize {
        (0..threads).for_each(|_| thread::spawn(|| drop(epoch::pin())).join().unwrap());
        tenure::__private::library().stats().live_bytes
    }
    alone(|| {
        let (early, late) = (in_use_after(50), in_use_after(1000));
        // A thread's place in the collector takes over 2 KiB.
        assert!(late < early + 100 * 2048, "{early} bytes grew to {late}");
    });
}
