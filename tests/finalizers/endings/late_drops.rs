//! Handles and queues that are dropped once std has torn their thread down, or with no streams.

use std::ffi::c_void;
use std::thread;

use tenure::{ForeignBuilder, ForeignPtr, LocalQueue, MutVar, Queue};

use crate::support::{child_outcome, in_child};
use crate::witness::Log;

/// Has `value` dropped after the destructors of std's thread-locals, and of its own key.
fn drop_last<T>(value: T) {
    struct Late<T> {
        key: libc::pthread_key_t,
        has_waited: bool,
        _value: T,
    }

    unsafe extern "C" fn destroy<T>(raw: *mut c_void) {
        let late = raw.cast::<Late<T>>();
        // SAFETY: the key's value is a box of this type. Setting it again asks for another round.
        unsafe {
            if std::mem::replace(&mut (*late).has_waited, true) {
                drop(Box::from_raw(late));
            } else {
                libc::pthread_setspecific((*late).key, raw);
            }
        }
    }

    let mut key = 0;
    // SAFETY: `key` is writable, and its value is what `destroy` expects.
    unsafe {
        assert_eq!(libc::pthread_key_create(&mut key, Some(destroy::<T>)), 0);
        let late = Box::new(Late {
            key,
            has_waited: false,
            _value: value,
        });
        libc::pthread_setspecific(key, Box::into_raw(late).cast());
    }
}

#[test]
fn handles_and_queues_may_be_dropped_after_std_has_torn_the_thread_down() {
    let outcome = child_outcome(|| {
        let log = Log::new();
        let same = log.clone();
        let work = move || {
            let (spawned, local, parent) =
                (Queue::spawn(), LocalQueue::new(), same.object("parent"));
            let builder = ForeignBuilder::new().parent(&parent).run_on(&spawned);
            let child = builder.build("child", same.recorder()).unwrap();
            let bound = local.build("bound", same.recorder()).unwrap();
            let failing = MutVar::new(ForeignPtr::with_finalizer((), |()| Err("no space")));
            drop_last((parent, child, spawned, bound, local, failing));
        };
        thread::spawn(work).join().unwrap();
        // The exit closes what the thread owns, before the late destructor runs.
        assert_eq!(log.take(), ["bound", "child", "parent"]);
    });
    assert!(outcome.status.success(), "{outcome:?}");
    assert_eq!(outcome.stderr, "tenure: finalizing () failed: no space\n");
}

#[test]
fn an_error_with_standard_error_closed_stops_no_other_finalizer() {
    in_child(|| {
        // SAFETY: nothing else in this process owns the descriptor.
        unsafe { libc::close(libc::STDERR_FILENO) };
        let log = Log::new();
        let parent = log.object("parent");
        let child = parent.child((), |(), _| Err("no space"));
        drop((parent, child));
        assert_eq!(log.take(), ["parent"]);
    });
}
