//! The kinds of value that an object can hold.

use core::any::type_name;
use core::mem::{self, ManuallyDrop};
use core::ptr::NonNull;

use crate::heap::{self, AllocError, HeapCore};
use crate::object::{Caught, Draft, FinalizerResult, Payload, abandon, guarded};

/// A value whose finalizer is its `Drop`.
#[repr(transparent)]
pub(super) struct Plain<T>(pub(super) T);

impl<T> Payload for Plain<T> {
    const IS_INERT: bool = !mem::needs_drop::<T>();

    fn type_name() -> &'static str {
        type_name::<T>()
    }

    unsafe fn finalize(this: NonNull<Self>, moved_out: bool) -> Option<Caught> {
        if moved_out {
            return None;
        }
        // SAFETY: the value is there, and is not used again.
        guarded(|| unsafe { this.drop_in_place() })
    }
}

/// A value, first in the payload, and the finalizer that consumes it.
#[repr(C)]
pub(super) struct Finalized<T, F> {
    pub(super) value: T,
    pub(super) finalizer: F,
}

impl<T, F: FnOnce(T) -> R, R: FinalizerResult> Payload for Finalized<T, F> {
    fn type_name() -> &'static str {
        type_name::<T>()
    }

    unsafe fn finalize(this: NonNull<Self>, moved_out: bool) -> Option<Caught> {
        // SAFETY: the finalizer is there, and is not used again.
        let finalizer = unsafe { (&raw const (*this.as_ptr()).finalizer).read() };
        if moved_out {
            return guarded(|| drop(finalizer));
        }
        // SAFETY: so is the value.
        guarded(|| finalizer(unsafe { this.cast::<T>().read() }))
    }
}

/// A value that lives elsewhere, and the finalizer that gets its address.
pub(super) struct Outside<T: ?Sized, F> {
    pub(super) address: NonNull<T>,
    pub(super) finalizer: F,
}

impl<T: ?Sized, F: FnOnce(*mut T) -> R, R: FinalizerResult> Payload for Outside<T, F> {
    fn type_name() -> &'static str {
        type_name::<T>()
    }

    unsafe fn finalize(this: NonNull<Self>, moved_out: bool) -> Option<Caught> {
        // SAFETY: the payload is there, and is not used again.
        let Self { address, finalizer } = unsafe { this.read() };
        if moved_out {
            return guarded(|| drop(finalizer));
        }
        guarded(|| finalizer(address.as_ptr()))
    }
}

/// A `Box` that has been taken apart, so that handles may point into it.
pub(super) struct Boxed<T: ?Sized>(pub(super) NonNull<T>);

impl<T: ?Sized> Payload for Boxed<T> {
    fn type_name() -> &'static str {
        type_name::<T>()
    }

    unsafe fn finalize(this: NonNull<Self>, moved_out: bool) -> Option<Caught> {
        // SAFETY: the pointer came from a box, and `ManuallyDrop<T>` has the layout of `T`.
        guarded(|| unsafe {
            let value = this.read().0.as_ptr();
            if moved_out {
                drop(Box::from_raw(value as *mut ManuallyDrop<T>));
            } else {
                drop(Box::from_raw(value));
            }
        })
    }
}

/// A length, followed in the same block by that many items.
#[repr(C)]
pub(super) struct Inline<T> {
    pub(super) len: usize,
    items: [T; 0],
}

impl<T> Inline<T> {
    pub(super) const ITEMS: usize = mem::offset_of!(Self, items);

    /// # Safety
    ///
    /// `this` has a length, and the provenance of its block.
    pub(super) unsafe fn items(this: NonNull<Self>) -> NonNull<[T]> {
        // SAFETY: the items follow in the same block.
        unsafe {
            NonNull::slice_from_raw_parts(this.byte_add(Self::ITEMS).cast(), (*this.as_ptr()).len)
        }
    }
}

impl<T> Payload for Inline<T> {
    const IS_INERT: bool = !mem::needs_drop::<T>();
    const IS_BYTES: bool = size_of::<T>() == 1;

    fn type_name() -> &'static str {
        type_name::<[T]>()
    }

    unsafe fn finalize(this: NonNull<Self>, _moved_out: bool) -> Option<Caught> {
        // SAFETY: a slice cannot be moved out, and the items are not used again.
        guarded(|| unsafe { Self::items(this).drop_in_place() })
    }
}

/// A draft that holds `payload`, which a failure drops.
///
/// # Safety
///
/// A handle of `heap` is alive.
#[inline]
#[track_caller]
pub(super) unsafe fn draft_in<P: Payload>(
    heap: &'static HeapCore,
    payload: P,
) -> Result<Draft<P>, AllocError> {
    // SAFETY: a handle is alive, and the draft has room for the payload.
    unsafe {
        let draft = Draft::<P>::new(heap, 0)?;
        draft.payload().write(payload);
        Ok(draft)
    }
}

/// A draft that holds `payload`. A failure finalizes the payload, and panics.
///
/// # Safety
///
/// The payload may be finalized on any thread.
#[inline(always)]
#[track_caller]
pub(crate) unsafe fn draft_in_default_heap<P: Payload>(payload: P) -> Draft<P> {
    #[cold]
    #[inline(never)]
    #[track_caller]
    fn slowly<P: Payload>() -> Result<Draft<P>, AllocError> {
        // SAFETY: the default heap's handle is alive, and so is the library's.
        unsafe {
            match Draft::new_slowly(heap::default_core(), 0) {
                Err(error) => Draft::new_slowly(heap_for_panics().ok_or(error)?, 0),
                drafted => drafted,
            }
        }
    }

    let drafted = match Draft::<P>::try_new(heap::unreviewed_default(), 0) {
        Some(draft) => Ok(draft),
        None => slowly(),
    };
    match drafted {
        Ok(draft) => {
            // SAFETY: the draft has room for the payload.
            unsafe { draft.payload().write(payload) };
            draft
        }
        Err(error) => {
            // SAFETY: the condition is our own.
            unsafe { abandon(payload) };
            cannot_allocate(error)
        }
    }
}

/// The heap for an object that did not fit, if the thread is in a panic. A second one would abort.
#[cold]
pub(super) fn heap_for_panics() -> Option<&'static HeapCore> {
    std::thread::panicking().then(|| heap::library().core())
}

#[cold]
#[track_caller]
pub(super) fn cannot_allocate(error: AllocError) -> ! {
    panic!("cannot allocate an object: {error}")
}
