//! [`Finalized`], the future of an object's end.

use core::fmt;
use core::mem::ManuallyDrop;
use core::pin::Pin;
use core::sync::atomic::Ordering::Relaxed;
use core::task::{Context, Poll};

use super::watch::Ticket;
use crate::object::failure::FinalizeError;
use crate::object::handle::{Object, WeakObject};
use crate::object::may_block;
use crate::object::queue::own;
use crate::object::state::{Phase, State};
use crate::object::teardown::defer;

/// Resolves once an object's finalizers have run and it has let go of its parents.
///
/// [`finalized`](crate::Finalizable::finalized) makes one. It neither keeps the object open nor
/// closes it. Its error holds the object's own failures, after those of the descendants that were
/// finalized while it waited. They go to [`on_finalize_error`](crate::on_finalize_error) only if
/// every future that has them is dropped before it resolves. If a descendant is leaked by its thread's
/// exit, the object cannot end, and the future resolves with that error.
///
/// ```
/// use std::task::{Context, Poll, Waker};
/// use tenure::{Finalizable, ForeignPtr};
///
/// let log = ForeignPtr::with_finalizer(3, |_fd| Err("the disk is full"));
/// let done = std::pin::pin!(log.finalized());
/// drop(log);
///
/// // What `done.await` does:
/// let Poll::Ready(Err(errors)) = done.poll(&mut Context::from_waker(Waker::noop())) else { panic!() };
/// assert_eq!(errors.downcast_ref(), Some(&"the disk is full"));
/// ```
///
/// # Signal safety
///
/// A scope may make and drop one. It starts to wait when it is first polled outside a scope.
#[must_use = "a future does nothing unless it is awaited"]
pub struct Finalized {
    object: ManuallyDrop<WeakObject>,
    ticket: Option<Ticket>,
}

impl Object {
    pub(crate) fn finalized(&self) -> Finalized {
        let object = self.raw();
        object.state().set(State::WAITED, Relaxed);
        Finalized {
            object: ManuallyDrop::new(WeakObject::claim(object)),
            ticket: may_block().is_ok().then(|| Ticket::take(object)),
        }
    }
}

impl Future for Finalized {
    type Output = Result<(), FinalizeError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if may_block().is_err() {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let object = self.object.raw();
        let ticket = self.ticket.get_or_insert_with(|| Ticket::take(object));
        // Whoever ends the object, or posts to its owner, takes the wakers afterwards, under the
        // same lock.
        ticket.set_waker(object, context.waker().clone());
        // The object may wait for one that only this thread can finalize.
        own::drain();
        let has_ended = object.state().has_reached(Phase::Ended);
        if !has_ended && !ticket.is_stranded(object) {
            return Poll::Pending;
        }
        let mut errors = FinalizeError::new(object.label());
        let mut own_errors = has_ended.then(|| object.errors()).flatten();
        for report in ticket.reports(object) {
            own_errors.take_if(|_| report.of == object);
            errors.append(report.read());
        }
        own_errors.into_iter().for_each(|own| errors.append(own));
        Poll::Ready(errors.into_result())
    }
}

impl Drop for Finalized {
    fn drop(&mut self) {
        // SAFETY: this is the field's only use from here on.
        let object = unsafe { ManuallyDrop::take(&mut self.object) };
        if let Some(ticket) = self.ticket.take() {
            defer(move || ticket.give_back(object.raw()));
        }
    }
}

impl fmt::Debug for Finalized {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Finalized").finish_non_exhaustive()
    }
}
