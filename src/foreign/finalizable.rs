//! [`Finalizable`], what every handle of an object can do.

use core::time::Duration;

use super::pointer::ForeignPtr;
use super::unique::Unique;
use super::weak::Weak;
use crate::object::{
    Finalization, FinalizeError, Finalized, FinalizerResult, Object, Rejected, Turn, WaitError,
};

/// Something that has an identity, and can therefore carry finalizers.
///
/// A wrapper gets all of this from one method:
///
/// ```
/// use tenure::{Finalizable, ForeignPtr, Object};
///
/// struct Socket(ForeignPtr<i32>);
///
/// impl Finalizable for Socket {
///     fn object(&self) -> &Object {
///         self.0.object()
///     }
/// }
///
/// let socket = Socket(ForeignPtr::with_finalizer(3, |fd| println!("closing {fd}")));
/// socket.add_finalizer(|| println!("saying goodbye first"))?;
/// socket.finalize()?;
/// assert!(socket.is_finalized());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Signal safety
///
/// Inside [`signal::scope`](crate::signal::scope) a handler may call every method.
/// `finalize` then only closes and posts the object, and `wait_finalized` fails.
pub trait Finalizable {
    /// The object that the other methods act on.
    fn object(&self) -> &Object;

    /// Adds a finalizer. It runs before those added earlier, and before the constructor's.
    ///
    /// # Errors
    ///
    /// Hands `finalizer` back if the object is closed, or if its heap has no room.
    fn add_finalizer<F, R>(&self, finalizer: F) -> Result<(), Rejected<F>>
    where
        Self: Sized,
        F: FnOnce() -> R + Send + 'static,
        R: FinalizerResult,
    {
        self.object()
            .register(Turn::BeforeValue, finalizer, |finalizer| finalizer())
    }

    /// Closes the object for every handle, then finalizes its children, newest first, and itself.
    ///
    /// It never waits for a borrower. If the object is borrowed, is in a call or has a queue, the
    /// result is [`Finalization::Deferred`]. Calling it again runs nothing.
    ///
    /// # Errors
    ///
    /// The errors and panics of the finalizers that this call ran, its children's
    /// included. The others still ran, and none can be retried.
    fn finalize(&self) -> Result<Finalization, FinalizeError> {
        self.object().finalize()
    }

    /// Waits until the object's finalizers have run and it has let go of its parents.
    /// It does not start them.
    ///
    /// # Errors
    ///
    /// A time-out, the errors of the object's own finalizers, or a call from inside a scope.
    fn wait_finalized(&self, timeout: Duration) -> Result<(), WaitError> {
        self.object().wait_finalized(timeout)
    }

    /// A future that resolves when [`wait_finalized`](Self::wait_finalized) would return, and
    /// that does not keep the object open.
    fn finalized(&self) -> Finalized {
        self.object().finalized()
    }

    /// Whether the object refuses new borrows. Its finalizers may still be to come.
    fn is_closed(&self) -> bool {
        self.object().is_closed()
    }

    /// Whether all the object's finalizers have run.
    fn is_finalized(&self) -> bool {
        self.object().is_finalized()
    }

    /// Keeps `value` alive until all the object's finalizers have run.
    ///
    /// The value gets an object of its own, in the default heap. A handle made
    /// from the result keeps it alive for longer.
    ///
    /// # Errors
    ///
    /// Hands `value` back if the object is closed, or if a heap has no room.
    #[track_caller]
    fn attach<V: Send + 'static>(&self, value: V) -> Result<Weak<V>, Rejected<V>>
    where
        Self: Sized,
    {
        let host = self.object();
        let value = Unique::try_new(value)?;
        match host.register(Turn::AfterValue, value.hold().object().share(), drop) {
            Ok(()) => Ok(value.share().downgrade()),
            Err(rejected) => Err(rejected.map(|_| value.into_inner())),
        }
    }
}

impl<T: ?Sized> Finalizable for ForeignPtr<T> {
    #[inline]
    fn object(&self) -> &Object {
        &self.object
    }
}
