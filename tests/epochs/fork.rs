//! What the child of a `fork` may do.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use tenure::epoch::{self, StallCause};
use tenure::{AtomicForeignPtr, ForeignPtr, signal};

use crate::{BRIEFLY, Finalized, Sleeper, alone, drain};

/// Whether `body` ends in a forked child, without a panic.
fn succeeds_in_fork(body: impl FnOnce()) -> bool {
    // SAFETY: the child runs only `body`, whose allocator is tenure, and leaves by `_exit`.
    unsafe {
        let child = libc::fork();
        assert!(child >= 0);
        if child == 0 {
            libc::alarm(60);
            libc::_exit(panic::catch_unwind(AssertUnwindSafe(body)).is_err().into());
        }
        let mut status = -1;
        libc::waitpid(child, &mut status, 0) == child && status == 0
    }
}

#[test]
fn a_child_reclaims_as_usual_if_no_other_thread_was_pinned() {
    alone(|| {
        let finalized = Finalized::default();
        let cell = AtomicForeignPtr::new(finalized.object(1)).unwrap();
        let _idle_reader = Sleeper::after(|| drop(epoch::pin()));
        let old = cell.load();
        assert!(succeeds_in_fork(|| {
            cell.store(ForeignPtr::new(2)).unwrap();
            assert_eq!((*old, finalized.count()), (1, 0));
            drop(old);
            drain();
            assert_eq!((*cell.load(), finalized.count()), (2, 1));
        }));
    });
}

#[test]
fn a_child_still_loads_and_stores_if_another_thread_was_pinned() {
    let readers: [fn() -> epoch::Guard; 2] = [epoch::pin, || signal::scope(epoch::pin)];
    alone(move || {
        for pin in readers {
            let finalized = Finalized::default();
            let cell = AtomicForeignPtr::new(finalized.object(1)).unwrap();
            let _reader = Sleeper::after(pin);
            assert!(succeeds_in_fork(|| {
                cell.store(ForeignPtr::new(2)).unwrap();
                epoch::collect();
                let stalled = epoch::barrier(BRIEFLY).unwrap_err();
                assert_eq!(stalled.cause, StallCause::TimedOut);
                assert_eq!((*cell.load(), finalized.count()), (2, 0));
            }));
        }
    });
}

#[test]
fn a_child_never_hangs_whatever_another_writer_was_doing() {
    alone(|| {
        let cell = AtomicForeignPtr::new(ForeignPtr::new(0)).unwrap();
        let stop = AtomicBool::new(false);
        let use_everything = || {
            cell.store(ForeignPtr::new(-1)).unwrap();
            epoch::collect();
            _ = epoch::barrier(Duration::from_millis(1));
            assert_eq!(*cell.load(), -1);
        };
        thread::scope(|scope| {
            scope.spawn(|| {
                while !stop.load(SeqCst) {
                    cell.store(ForeignPtr::new(1)).unwrap();
                    epoch::collect();
                }
            });
            let all_ended = (0..40).all(|_| succeeds_in_fork(use_everything));
            stop.store(true, SeqCst);
            assert!(all_ended);
        });
    });
}
