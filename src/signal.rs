//! Scopes for the bodies of signal handlers.
//!
//! Allocating and freeing are safe in any handler. A scope makes handles safe there too:
//!
//! - Making objects, borrowing, cloning and adding finalizers work as usual.
//! - A last drop or a `finalize` only posts the object: to its own queue if it has one,
//!   and otherwise for [`run_deferred`].
//! - A call that would lock or wait returns an error.
//!
//! ```
//! use tenure::{ForeignPtr, signal};
//!
//! let file = ForeignPtr::with_finalizer(3, |fd| println!("closing {fd}"));
//! signal::scope(|| drop(file)); // in the handler
//! assert_eq!(signal::run_deferred(), 1); // later, in normal code
//! ```
//!
//! Leaving a scope by `longjmp` is not supported.

use crate::heap::{self, Frame, Heap};
use crate::scope::Scope;
use crate::{epoch, object};

/// Runs the body of a signal handler.
///
/// Default allocation goes to the default heap if that is `for_signals`; else to the most
/// recently created such heap, this thread's unshared ones first; else to the standard heap.
#[inline]
pub fn scope<R>(body: impl FnOnce() -> R) -> R {
    let _frame = Frame::of_signal_scope();
    heap::route_for_signals(body)
}

/// Runs the body of a signal handler, with `heap` as the default heap.
#[inline]
pub fn scope_in<R>(heap: &Heap, body: impl FnOnce() -> R) -> R {
    let _frame = Frame::of_signal_scope();
    heap.enter(body)
}

/// Finalizes the objects that handlers on any thread have posted, and returns how many.
///
/// It also does the heaps' own work that scopes put off, and calls [`epoch::collect`]. Errors go to
/// [`on_finalize_error`](crate::on_finalize_error). Inside a scope it does nothing.
pub fn run_deferred() -> usize {
    if !Scope::current().is_normal() {
        return 0;
    }
    let finalized = object::run_deferred();
    epoch::collect();
    heap::catch_up();
    // SAFETY: no handler may call this outside a scope.
    unsafe { heap::release_ended() };
    finalized
}
