//! Scopes for threads that must not wait, such as an audio callback's.

use core::ptr::NonNull;
use std::sync::Arc;

use crate::foreign::Queue;
use crate::heap::{Frame, Keeper};
use crate::object::QueueCore;
use crate::scope::Scope;

static QUEUE_KEEPER: Keeper = Keeper {
    // SAFETY: the pointer is that of a live `Arc`.
    retain: |queue| unsafe { Arc::increment_strong_count(queue.cast::<QueueCore>().as_ptr()) },
    // SAFETY: this is the count that `retain` added.
    release: |queue| unsafe { Arc::decrement_strong_count(queue.cast::<QueueCore>().as_ptr()) },
};

/// Runs `body` with no finalizer, purge, wake-up or collection on this thread.
///
/// A last drop or a `finalize` posts the object to its own queue if it has one, and otherwise to
/// `queue`. No waker is called, so drain on a timer or use [`Queue::spawn`]. A call that would
/// lock or wait returns an error.
///
/// After [`prepare_thread`](crate::prepare_thread), the library makes a system call here only when
/// a heap must grow, which one built with `for_signals(true)` and `Growth::Fixed` never does.
/// A parent's first child, a second parent, a tracked heap's first object and `into_c` each take a small block from
/// the library's own heap, which may grow.
///
/// ```
/// use tenure::{ForeignPtr, Queue, realtime};
///
/// let garbage = Queue::new();
/// let samples = ForeignPtr::from(vec![0.0_f32; 512]);
/// realtime::scope(&garbage, || drop(samples));
/// assert_eq!(garbage.drain(), 1);
/// ```
#[inline]
pub fn scope<R>(queue: &Queue, body: impl FnOnce() -> R) -> R {
    // SAFETY: `queue` is borrowed for longer than the frame, and the pointer is its `Arc`'s.
    let _frame = unsafe {
        let core = NonNull::new_unchecked(Arc::as_ptr(queue.core()).cast_mut());
        Frame::of_scope(Scope::Realtime(core.cast()), Some(&QUEUE_KEEPER))
    };
    body()
}
