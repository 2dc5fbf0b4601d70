//! The child of a `fork`, which has none of the other threads.

use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{io, thread};

use tenure::{Finalizable, ForeignBuilder, ForeignPtr, Heap, MVar, Queue, Serial, StablePtr};

use crate::bystanders::{beside, then_sleep};
use crate::handlers::{Timer, install};
use crate::process::{exit, fork_and_wait, in_fork};
use crate::support::{child_outcome, in_child};
use crate::witness::Log;

/// Like `in_fork`, and a fork that hangs fails.
#[track_caller]
fn in_timed_fork(body: impl FnOnce()) {
    in_fork(|| {
        // SAFETY: the call has no conditions.
        unsafe { libc::alarm(30) };
        body();
    });
}

#[test]
fn spawned_queue_dropped_in_a_fork_is_drained_there() {
    in_child(|| {
        let (log, queue) = (Log::new(), Queue::spawn());
        let builder = ForeignBuilder::new().run_on(&queue);
        let mut both = Some((builder.build("file", log.recorder()), queue));
        in_timed_fork(|| {
            drop(both.take());
            assert_eq!(log.take(), ["file"]);
        });
        drop(both);
        assert_eq!(log.take(), ["file"]);
    });
}

#[test]
fn a_fork_finds_no_lock_held_whatever_another_thread_was_doing() {
    in_child(|| {
        let (heap, queue) = (Heap::builder().track(true).build().unwrap(), Queue::new());
        let (parent, var) = (ForeignPtr::new(()), MVar::empty());
        // A long list keeps its lock held for much of the time.
        let _listed = Vec::from_iter((0..200).map(|n| ForeignPtr::new_in(n, &heap)));
        let use_every_lock = || {
            let builder = ForeignBuilder::new().heap(&heap).parent(&parent);
            let child = builder
                .run_on(&queue)
                .at_exit()
                .build((), |()| Err("failed"))
                .unwrap();
            tenure::on_finalize_error(|_| ());
            queue.set_waker(|| ());
            child.finalize().unwrap();
            child.wait_finalized(Duration::ZERO).unwrap_err();
            queue.drain();
            assert!(child.is_finalized() && heap.live_objects().unwrap().len() >= 200);
            _ = (var.try_put(1), var.try_take());
            StablePtr::new(1).free().unwrap();
        };
        beside(use_every_lock, || {
            (0..300).for_each(|_| in_timed_fork(use_every_lock));
        });
    });
}

#[test]
fn a_fork_may_wait_for_a_family_that_another_thread_was_waiting_for() {
    in_child(|| {
        // SAFETY: any thread may use a number.
        let db = unsafe { Serial::new(7, |_| ()) };
        let start_waiter = || {
            let db = db.clone();
            let waiter = thread::spawn(move || db.call(|_| ()));
            thread::sleep(Duration::from_millis(100));
            waiter
        };
        let (_lost, forked) = db.call(|_| (start_waiter(), fork_and_wait())).unwrap();
        let Some(status) = forked else {
            // SAFETY: the call has no conditions.
            unsafe { libc::alarm(10) };
            let waiter = db.call(|_| start_waiter()).unwrap();
            exit(c_int::from(waiter.join().unwrap().is_err()))
        };
        assert!(status.success());
    });
}

#[test]
fn a_fork_reports_an_error_though_another_thread_had_locked_stderr() {
    let outcome = child_outcome(|| {
        let ((), _waker) = then_sleep(|| std::mem::forget(io::stderr().lock()));
        in_timed_fork(|| drop(ForeignPtr::with_finalizer((), |()| Err("no space"))));
    });
    assert!(outcome.status.success(), "{outcome:?}");
    assert_eq!(outcome.stderr, "tenure: finalizing () failed: no space\n");
}

#[test]
fn the_programs_fork_handlers_may_use_objects() {
    extern "C" fn handler() {
        StablePtr::new(1).free().unwrap();
    }

    in_child(|| {
        // SAFETY: the handler may run at any time.
        unsafe { libc::pthread_atfork(Some(handler), Some(handler), Some(handler)) };
        thread::spawn(|| handler()).join().unwrap();
        in_timed_fork(|| handler());
    });
}

static FORKS_IN_HANDLERS: AtomicUsize = AtomicUsize::new(0);

extern "C" fn fork_in_handler(_: c_int) {
    let Some(status) = fork_and_wait() else {
        exit(0)
    };
    assert!(status.success());
    FORKS_IN_HANDLERS.fetch_add(1, SeqCst);
}

#[test]
fn a_handler_with_no_scope_may_fork_over_the_holder_of_a_lock() {
    in_child(|| {
        let var = MVar::new(0);
        install(libc::SIGUSR2, fork_in_handler);
        for round in 0..100 {
            let _timer = Timer::once(Duration::from_micros(300), libc::SIGUSR2);
            while FORKS_IN_HANDLERS.load(SeqCst) == round {
                // These do not call `malloc`, whose own locks a fork would wait for.
                var.put(var.take().unwrap()).unwrap();
            }
        }
    });
}
