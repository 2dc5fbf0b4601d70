//! What the child of a `fork` may do.

use std::time::Duration;

use tenure::epoch::{self, StallCause};
use tenure::{AtomicForeignPtr, ForeignPtr, signal};

use crate::bystanders::beside;
use crate::process::in_fork;
use crate::{BRIEFLY, Finalized, Sleeper, alone, drain};

#[test]
fn a_child_reclaims_as_usual_if_no_other_thread_was_pinned() {
    alone(|| {
        let finalized = Finalized::default();
        let cell = AtomicForeignPtr::new(finalized.object(1)).unwrap();
        let _idle_reader = Sleeper::after(|| drop(epoch::pin()));
        let old = cell.load();
        in_fork(|| {
            cell.store(ForeignPtr::new(2)).unwrap();
            assert_eq!((*old, finalized.count()), (1, 0));
            drop(old);
            drain();
            assert_eq!((*cell.load(), finalized.count()), (2, 1));
        });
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
            in_fork(|| {
                cell.store(ForeignPtr::new(2)).unwrap();
                epoch::collect();
                let stalled = epoch::barrier(BRIEFLY).unwrap_err();
                assert_eq!(stalled.cause, StallCause::TimedOut);
                assert_eq!((*cell.load(), finalized.count()), (2, 0));
            });
        }
    });
}

#[test]
fn a_child_never_hangs_whatever_another_writer_was_doing() {
    alone(|| {
        let cell = AtomicForeignPtr::new(ForeignPtr::new(0)).unwrap();
        let use_everything = || {
            cell.store(ForeignPtr::new(-1)).unwrap();
            epoch::collect();
            _ = epoch::barrier(Duration::from_millis(1));
            assert_eq!(*cell.load(), -1);
        };
        let write = || {
            cell.store(ForeignPtr::new(1)).unwrap();
            epoch::collect();
        };
        beside(write, || (0..40).for_each(|_| in_fork(use_everything)));
    });
}

#[test]
fn a_child_drops_guards_and_cells_whatever_another_thread_was_finalizing() {
    alone(|| {
        let with_finalizer = || ForeignPtr::with_finalizer(0, drop);
        let busy = AtomicForeignPtr::new(with_finalizer()).unwrap();
        let write_while_pinned = || {
            let _guard = epoch::pin();
            busy.store(with_finalizer()).unwrap();
        };
        beside(write_while_pinned, || {
            for _ in 0..40 {
                let cell = AtomicForeignPtr::new(with_finalizer()).unwrap();
                let guard = epoch::pin();
                let value = cell.load_with(&guard);
                in_fork(|| {
                    drop(cell);
                    assert_eq!(*value, 0);
                });
                in_fork(|| drop(guard));
            }
        });
    });
}
