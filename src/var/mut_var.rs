//! [`MutVar`], a shared mutable value.

use core::sync::atomic::Ordering::Relaxed;
use core::{fmt, mem};

use crate::foreign::{Finalizable, ForeignPtr};
use crate::heap::in_library;
use crate::object::{Object, Refusal, Rejected, may_block, postponing};
use crate::os::thread::ThreadId;
use crate::sync::lock::{UserMutex, UserMutexGuard};
use crate::sync::plain::AtomicUsize;

struct Slot<T> {
    value: UserMutex<T>,
    /// The thread that holds the lock, or zero. Only that thread can read its own identity here.
    holder: AtomicUsize,
}

/// The lock on a slot, with whatever `parking_lot` allocates kept in the library heap.
struct Locked<'a, T> {
    guard: Option<UserMutexGuard<'a, T>>,
    holder: &'a AtomicUsize,
}

impl<T> Drop for Locked<'_, T> {
    fn drop(&mut self) {
        self.holder.store(0, Relaxed);
        in_library(|| self.guard = None);
    }
}

/// A value that any clone can read and replace, and that can carry finalizers.
///
/// Finalizing drops the value. A finalizer that a call sets off, by dropping a
/// handle, runs after the variable is unlocked.
///
/// ```
/// let hits = tenure::MutVar::new(0);
/// hits.update(|hits| *hits += 1)?;
/// assert_eq!(hits.get()?, 1);
/// # Ok::<(), tenure::Refusal>(())
/// ```
///
/// # Errors
///
/// Every call fails with [`Refusal::Closed`] once the variable is closed, with
/// [`Refusal::Reentrant`] from inside its own `update`, and with [`Refusal::InScope`]
/// in a signal or real-time scope.
pub struct MutVar<T>(ForeignPtr<Slot<T>>);

impl<T: Send + 'static> MutVar<T> {
    /// Makes a variable in the default heap.
    ///
    /// # Panics
    ///
    /// Panics if the heap has no room.
    #[track_caller]
    pub fn new(value: T) -> Self {
        Self(ForeignPtr::new(Slot {
            value: UserMutex::new(value),
            holder: AtomicUsize::new(0),
        }))
    }

    /// Calls `body` with the value and `input`, or hands `input` back.
    fn access<I, R>(&self, input: I, body: impl FnOnce(&mut T, I) -> R) -> Result<R, Rejected<I>> {
        let thread = ThreadId::current().get();
        let slot = may_block().and_then(|()| Ok(self.0.get()?));
        let slot = match slot {
            Ok(slot) if slot.holder.load(Relaxed) != thread => slot,
            Ok(_) => return Err(Rejected::new(input, Refusal::Reentrant)),
            Err(refusal) => return Err(Rejected::new(input, refusal)),
        };
        Ok(postponing(|| {
            let mut locked = Locked {
                guard: None,
                holder: &slot.holder,
            };
            let value = locked.guard.insert(in_library(|| slot.value.lock()));
            slot.holder.store(thread, Relaxed);
            body(value, input)
        }))
    }

    /// A clone of the value.
    pub fn get(&self) -> Result<T, Refusal>
    where
        T: Clone,
    {
        self.update(|value| value.clone())
    }

    /// Replaces the value, and drops the old one. A failure hands `value` back.
    pub fn set(&self, value: T) -> Result<(), Rejected<T>> {
        self.swap(value).map(drop)
    }

    /// Replaces the value, and returns the old one. A failure hands `value` back.
    pub fn swap(&self, value: T) -> Result<T, Rejected<T>> {
        self.access(value, mem::replace)
    }

    /// Changes the value in place, while other threads wait. A panic leaves it as `change` did.
    pub fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> Result<R, Refusal> {
        self.access(change, |value, change| change(value))
            .map_err(|rejected| rejected.cause())
    }
}

impl<T> Clone for MutVar<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Finalizable for MutVar<T> {
    fn object(&self) -> &Object {
        self.0.object()
    }
}

impl<T> fmt::Debug for MutVar<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MutVar").field(self.object()).finish()
    }
}
