//! [`Weak`], a handle that does not keep its value alive.

use core::fmt;
use core::marker::PhantomData;
use core::ptr::NonNull;

use super::Invariant;
use super::pointer::ForeignPtr;
use crate::object::WeakObject;

/// A reference that does not delay finalization. It keeps only the object's block.
///
/// ```
/// let strong = tenure::ForeignPtr::new(7);
/// let weak = strong.downgrade();
/// assert!(weak.upgrade().is_some());
/// drop(strong);
/// assert!(weak.upgrade().is_none());
/// ```
///
/// # Signal safety
///
/// As for [`ForeignPtr`].
pub struct Weak<T: ?Sized> {
    address: NonNull<T>,
    object: WeakObject,
    invariant: Invariant<T>,
}

// SAFETY: as for `ForeignPtr`, which it can make.
unsafe impl<T: ?Sized + Send + Sync> Send for Weak<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: ?Sized + Send + Sync> Sync for Weak<T> {}

impl<T: ?Sized> ForeignPtr<T> {
    /// A weak reference to the same value.
    pub fn downgrade(&self) -> Weak<T> {
        Weak {
            address: self.address,
            object: self.object.downgrade(),
            invariant: PhantomData,
        }
    }
}

impl<T: ?Sized> Weak<T> {
    /// A handle, unless the object is closed or its last handle has gone.
    pub fn upgrade(&self) -> Option<ForeignPtr<T>> {
        // SAFETY: these are the parts of the handle that we came from.
        Some(unsafe { ForeignPtr::from_parts(self.address, self.object.upgrade()?) })
    }
}

impl<T: ?Sized> Clone for Weak<T> {
    fn clone(&self) -> Self {
        Self {
            address: self.address,
            object: self.object.clone(),
            invariant: PhantomData,
        }
    }
}

impl<T: ?Sized> fmt::Debug for Weak<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Weak")
            .field(&self.address.cast::<u8>())
            .finish()
    }
}

impl<T: ?Sized> fmt::Pointer for Weak<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Pointer::fmt(&self.address, f)
    }
}
