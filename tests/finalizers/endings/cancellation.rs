//! Finalizers that C code starts, on a thread with a `pthread_cancel` pending.

use std::ffi::c_int;
use std::mem;

use tenure::{ByteArray, CRef, Finalizable, ForeignBuilder, ForeignPtr};

use crate::support::child_outcome;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, previous: *mut c_int) -> c_int;
}

fn cancel_this_thread() {
    // SAFETY: the request stays pending, for each test reaches a cancellation point only in a finalizer.
    assert_eq!(unsafe { libc::pthread_cancel(libc::pthread_self()) }, 0);
}

/// Writing is a cancellation point.
fn finalizer() {
    eprintln!("finalized");
}

fn assert_finalizes(program: impl FnOnce()) {
    let outcome = child_outcome(program);
    assert!(outcome.status.success(), "{outcome:?}");
    assert_eq!(outcome.stderr, "finalized\n");
}

fn release_while_cancelled(lent: CRef) {
    const DISABLE: c_int = if cfg!(target_os = "macos") { 0 } else { 1 };
    cancel_this_thread();
    // SAFETY: the loan is released once, and the state has somewhere to go.
    unsafe {
        (lent.release)(lent.context);
        pthread_setcancelstate(DISABLE, &mut 0);
    }
}

#[test]
fn release_of_a_lent_value_is_not_cancelled() {
    assert_finalizes(|| {
        let value = ForeignPtr::with_finalizer((), |()| finalizer());
        release_while_cancelled(value.into_c().unwrap());
    });
}

#[test]
fn release_of_lent_bytes_is_not_cancelled() {
    assert_finalizes(|| {
        let bytes = ByteArray::from(&b"lent"[..]);
        bytes.add_finalizer(finalizer).unwrap();
        release_while_cancelled(bytes.into_c_data().unwrap());
    });
}

#[test]
fn finalizer_at_exit_is_not_cancelled() {
    assert_finalizes(|| {
        let builder = ForeignBuilder::new().at_exit();
        mem::forget(builder.build((), |()| finalizer()).unwrap());
        cancel_this_thread();
        // SAFETY: the test has a process of its own.
        unsafe { libc::exit(0) };
    });
}
