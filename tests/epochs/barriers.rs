//! What `barrier` reaches, and what it says when it cannot.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use tenure::epoch::{self, Pending, StallCause};
use tenure::{AtomicForeignPtr, AtomicOptionForeignPtr, ForeignPtr, signal};

use crate::bystanders::beside;
use crate::{BRIEFLY, Finalized, Sleeper, alone, drain};

/// Retires two objects while a reader is pinned, so that the writer cannot reclaim them itself.
fn retire_two_and_then(finalized: &Finalized, run: impl FnOnce(Box<dyn FnOnce() + Send>)) {
    let finalized = finalized.clone();
    let _reader = epoch::pin();
    run(Box::new(move || {
        let cell = AtomicForeignPtr::new(finalized.object(1)).unwrap();
        cell.store(finalized.object(2)).unwrap();
    }));
    assert_eq!(epoch::pending().count, 2);
}

#[test]
fn one_barrier_reaches_what_a_sleeping_thread_retired() {
    alone(|| {
        let (finalized, mut sleeper) = (Finalized::default(), None);
        retire_two_and_then(&finalized, |work| sleeper = Some(Sleeper::after(work)));
        assert_eq!(finalized.count(), 0);
        epoch::barrier(Duration::ZERO).unwrap();
        assert_eq!(
            (finalized.count(), epoch::pending()),
            (2, Pending::default())
        );
    });
}

#[test]
fn one_barrier_reaches_what_an_exited_thread_retired() {
    alone(|| {
        let finalized = Finalized::default();
        retire_two_and_then(&finalized, |work| thread::spawn(work).join().unwrap());
        assert_eq!(finalized.count(), 0);
        epoch::barrier(Duration::MAX).unwrap();
        assert_eq!(
            (finalized.count(), epoch::pending()),
            (2, Pending::default())
        );
    });
}

#[test]
fn a_reader_stalls_a_barrier_which_says_how_much_and_how_long() {
    alone(move || {
        for pin in [epoch::pin, || signal::scope(epoch::pin)] {
            let finalized = Finalized::default();
            let reader = Sleeper::after(pin);
            drop(AtomicForeignPtr::new(finalized.object([0_u8; 5000])).unwrap());

            let first = epoch::barrier(BRIEFLY * 3).unwrap_err();
            assert_eq!(
                (first.cause, first.pending.count),
                (StallCause::TimedOut, 1)
            );
            assert!(first.pending.bytes >= 5000 && first.waited >= BRIEFLY * 3);
            assert!(first.to_string().contains("1 retired"), "{first}");
            // The age is the garbage's, not the call's.
            assert!(epoch::barrier(Duration::ZERO).unwrap_err().waited >= BRIEFLY);
            assert_eq!(finalized.count(), 0);

            drop(reader);
            drain();
            assert_eq!(finalized.count(), 1);
        }
    });
}

#[test]
fn a_pinned_caller_is_told_so_instead_of_waiting_for_itself() {
    alone(|| {
        let guard = epoch::pin();
        assert_eq!(epoch::barrier(Duration::MAX), Ok(()));
        drop(AtomicForeignPtr::new(ForeignPtr::new(1)).unwrap());
        let stalled = epoch::barrier(Duration::MAX).unwrap_err();
        assert_eq!(
            (stalled.cause, stalled.pending.count),
            (StallCause::Pinned, 1)
        );
        drop(guard);
        assert_eq!(epoch::barrier(Duration::MAX), Ok(()));
    });
}

#[test]
fn a_barrier_waits_for_a_finalizer_that_another_thread_is_running() {
    alone(|| {
        let (started, has_started) = mpsc::channel();
        let (gate, passes) = mpsc::channel::<()>();
        let slow = ForeignPtr::with_finalizer((), move |()| {
            started.send(()).unwrap();
            passes.recv().unwrap_err();
        });
        let writer = thread::spawn(|| drop(AtomicForeignPtr::new(slow).unwrap()));
        has_started.recv().unwrap();

        assert_eq!(epoch::barrier(BRIEFLY).unwrap_err().pending.count, 1);
        // The slow finalizer holds back nobody else's garbage.
        let finalized = Finalized::default();
        drop(AtomicForeignPtr::new(finalized.object(1)).unwrap());
        epoch::collect();
        assert_eq!(finalized.count(), 1);

        drop(gate);
        drain();
        assert_eq!(epoch::pending().count, 0);
        writer.join().unwrap();
    });
}

#[test]
fn barriers_on_several_threads_each_cover_their_own_garbage() {
    alone(|| {
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    let finalized = Finalized::default();
                    for round in 1..=100 {
                        let slow = ForeignPtr::with_finalizer(finalized.object(()), |_held| {
                            thread::sleep(Duration::from_micros(100));
                        });
                        signal::scope(|| drop(AtomicForeignPtr::new(slow).unwrap()));
                        thread::sleep(Duration::from_micros(100));
                        drain();
                        assert_eq!(finalized.count(), round);
                    }
                });
            }
        });
    });
}

#[test]
fn a_barrier_ends_beside_a_writer_whose_every_value_retires_another() {
    alone(|| {
        let nested = || ForeignPtr::new(AtomicForeignPtr::new(ForeignPtr::new(0)).unwrap());
        let cell = AtomicOptionForeignPtr::empty();
        let write = || cell.store(Some(nested())).unwrap();
        beside(write, || {
            for _ in 0..20 {
                while epoch::pending().count == 0 {
                    thread::yield_now();
                }
                drain();
            }
        });
    });
}

#[test]
fn readers_that_always_overlap_do_not_stall_reclamation() {
    alone(|| {
        let finalized = Finalized::default();
        let pin_elsewhere = || Sleeper::after(|| signal::scope(epoch::pin));
        let mut reader = pin_elsewhere();
        drop(AtomicForeignPtr::new(finalized.object(1)).unwrap());
        for _ in 0..3 {
            epoch::collect();
            drop(std::mem::replace(&mut reader, pin_elsewhere()));
        }
        assert_eq!(finalized.count(), 1);
    });
}

#[test]
fn a_barrier_times_out_on_a_chain_of_cells_that_never_ends() {
    static GOES_ON: AtomicBool = AtomicBool::new(true);
    fn drop_another_cell((): ()) {
        if GOES_ON.load(SeqCst) {
            drop(AtomicForeignPtr::new(ForeignPtr::with_finalizer(
                (),
                drop_another_cell,
            )));
        }
    }
    alone(|| {
        signal::scope(|| drop_another_cell(()));
        for timeout in [Duration::ZERO, BRIEFLY] {
            let stalled = epoch::barrier(timeout).unwrap_err();
            assert_eq!(
                (stalled.cause, stalled.pending.count),
                (StallCause::TimedOut, 1)
            );
        }
        GOES_ON.store(false, SeqCst);
        drain();
    });
}

#[test]
fn a_barrier_starts_no_finalizer_after_its_time_out_and_loses_none() {
    alone(|| {
        let finalized = Finalized::default();
        let slow = || ForeignPtr::with_finalizer(finalized.object(()), |_| thread::sleep(BRIEFLY));
        let cells = [(); 5].map(|()| AtomicForeignPtr::new(slow()).unwrap());
        signal::scope(|| drop(cells));

        let stalled = epoch::barrier(BRIEFLY / 2).unwrap_err();
        assert_eq!((finalized.count(), stalled.pending.count), (1, 4));
        drain();
        assert_eq!(finalized.count(), 5);
    });
}
