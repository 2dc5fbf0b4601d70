//! Carrying a callback's panic across C, to the call that the thread is inside.

use core::any::Any;
use core::mem;
use core::panic::AssertUnwindSafe;
use core::ptr;
use std::panic::{catch_unwind, resume_unwind};

use crate::heap::in_library;
use crate::object::Caught;
use crate::os::arch::rarely;
use crate::os::without_cancellation;
use crate::os::word::thread_word;

type Panic = Box<dyn Any + Send>;

/// A panic on its way, and how many calls the thread was inside when it was caught.
struct Carried(Panic, isize);

thread_word! {
    /// A number: how many calls the thread is inside. A coroutine that moves leaves it wrong,
    /// which only sends a panic to a later call or to the hook.
    mod calls: *const ();
    /// Null, or a box with the panic that one of those calls resumes.
    mod carried: *const Carried;
}

#[inline(always)]
fn add_calls(count: isize) {
    calls::set(calls::get().wrapping_byte_offset(count));
}

#[inline(always)]
fn depth() -> isize {
    calls::get().addr() as isize
}

/// Whether a panic waits for the innermost call. One that was caught before that call began is not
/// for it: a close would count it as its own failure, and the outer call would never resume it.
#[inline(always)]
fn is_panic_due() -> bool {
    // SAFETY: the word owns this box.
    unsafe { carried::get().as_ref() }.is_some_and(|carried| {
        rarely();
        depth() <= carried.1
    })
}

#[cold]
fn take() -> Option<Panic> {
    let panic = carried::get().cast_mut();
    carried::set(ptr::null());
    // SAFETY: the word owned this box.
    (!panic.is_null()).then(|| unsafe { Box::from_raw(panic) }.0)
}

fn report(panic: Panic) {
    Caught::panicked(panic).report(None, "a callback");
}

/// Ends a call whose body has panicked itself.
struct Unwinding;

impl Drop for Unwinding {
    #[cold]
    fn drop(&mut self) {
        let panic = is_panic_due().then(take).flatten();
        add_calls(-1);
        panic.into_iter().for_each(report);
    }
}

/// Runs `body`, which calls C, and drops `guard`. Then it resumes a panic that [`catch`] has caught.
#[inline(always)]
pub(crate) fn resuming<G, R>(guard: G, body: impl FnOnce() -> R) -> R {
    #[cold]
    #[inline(never)]
    fn resume<G>(guard: G) -> ! {
        let panic = take().unwrap_or_else(|| Box::new(()));
        add_calls(-1);
        drop(guard);
        resume_unwind(panic)
    }

    add_calls(1);
    let unwinding = Unwinding;
    let result = body();
    mem::forget(unwinding);
    if is_panic_due() {
        resume(guard);
    }
    add_calls(-1);
    drop(guard);
    result
}

/// Runs a callback's `body`. Gives `None` if it panics, or if a panic is already on its way.
#[inline]
pub(crate) fn catch<R>(body: impl FnOnce() -> R) -> Option<R> {
    if !carried::get().is_null() {
        return None;
    }
    let run = || catch_unwind(AssertUnwindSafe(body)).map_err(carry).ok();
    match is_in_call() {
        true => run(),
        // The thread may be C's own.
        false => without_cancellation(run),
    }
}

#[inline]
pub(in crate::object) fn is_in_call() -> bool {
    depth() > 0
}

#[cold]
fn carry(panic: Panic) {
    match is_in_call() && carried::get().is_null() {
        true => {
            let carried = in_library(|| Box::new(Carried(panic, depth())));
            carried::set(Box::into_raw(carried));
        }
        false => report(panic),
    }
}
