//! Running a closure where a finalizer may run.

use core::any::type_name;
use core::ptr::NonNull;

use crate::object::create::abandon;
use crate::object::failure::{Caught, guarded};
use crate::object::header::Payload;

/// A payload whose finalizer is the whole of it.
struct Deferred<F>(F);

impl<F: FnOnce()> Payload for Deferred<F> {
    fn type_name() -> &'static str {
        type_name::<F>()
    }

    unsafe fn finalize(this: NonNull<Self>, _moved_out: bool) -> Option<Caught> {
        // SAFETY: the closure is there, and is not used again.
        guarded(unsafe { this.read() }.0)
    }
}

/// Runs `work` when and where the finalizer of a handle dropped here would run.
///
/// That is now, if a finalizer may start. Under one of our locks or deep in other finalizers it is
/// on this thread, after what was postponed before. In a scope it is posted, without a lock, and
/// counts as one object for whoever drains it. A panic goes to `on_finalize_error`.
///
/// Waiting takes a block of the library heap. If the system has none left, `work` runs now.
pub(crate) fn defer(work: impl FnOnce() + Send + 'static) {
    // SAFETY: the closure is `Send`.
    unsafe { abandon(Deferred(work)) };
}
