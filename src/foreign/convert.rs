//! Conversions from the standard library's owners. Each panics if the default heap has no room.

use core::ptr::NonNull;

use super::payload::{Boxed, Plain, cannot_allocate, draft_in_default_heap, heap_for_panics};
use super::pointer::ForeignPtr;
use super::unique::Unique;
use crate::heap;

/// Keeps the box's allocation, so the value is not moved.
impl<T: ?Sized + Send + 'static> From<Box<T>> for Unique<T> {
    #[track_caller]
    fn from(value: Box<T>) -> Self {
        let address = NonNull::from(Box::leak(value));
        // SAFETY: the payload owns the box, which is `Send`.
        unsafe {
            Self::from_parts(
                address,
                draft_in_default_heap(Boxed(address)).publish_held(),
            )
        }
    }
}

/// Keeps the vector's buffer, so the items are not copied.
impl<T: Send + 'static> From<Vec<T>> for Unique<[T]> {
    #[track_caller]
    fn from(mut items: Vec<T>) -> Self {
        // SAFETY: a buffer is never null, and stays put while the payload owns the vector.
        unsafe {
            let first = NonNull::new_unchecked(items.as_mut_ptr());
            let address = NonNull::slice_from_raw_parts(first, items.len());
            Self::from_parts(address, draft_in_default_heap(Plain(items)).publish_held())
        }
    }
}

/// Clones the items into the object's own block.
impl<T: Clone + Send + 'static> From<&[T]> for Unique<[T]> {
    #[track_caller]
    fn from(items: &[T]) -> Self {
        // SAFETY: the default heap's handle is alive, and so is the library's.
        let copy = unsafe {
            match Self::collect_in(items.iter().cloned(), heap::default_core()) {
                Err(error) => match heap_for_panics() {
                    Some(heap) => Self::collect_in(items.iter().cloned(), heap),
                    None => Err(error),
                },
                copy => copy,
            }
        };
        match copy {
            Ok(items) => items,
            Err(error) => cannot_allocate(error),
        }
    }
}

impl Unique<[u8]> {
    /// # Safety
    ///
    /// The bytes are UTF-8.
    unsafe fn assume_text(self) -> Unique<str> {
        let (bytes, hold) = self.into_parts();
        // SAFETY: this is the same whole value, and it is valid as a `str`.
        unsafe { Unique::from_parts(NonNull::new_unchecked(bytes.as_ptr() as *mut str), hold) }
    }
}

/// Keeps the string's buffer, so the text is not copied.
impl From<String> for Unique<str> {
    #[track_caller]
    fn from(text: String) -> Self {
        // SAFETY: the bytes were a string.
        unsafe { Unique::<[u8]>::from(text.into_bytes()).assume_text() }
    }
}

/// Copies the text into the object's own block.
impl From<&str> for Unique<str> {
    #[track_caller]
    fn from(text: &str) -> Self {
        // SAFETY: the bytes were a string.
        unsafe { Unique::<[u8]>::from(text.as_bytes()).assume_text() }
    }
}

impl<T: ?Sized> From<Unique<T>> for ForeignPtr<T> {
    fn from(unique: Unique<T>) -> Self {
        unique.share()
    }
}

macro_rules! share_from {
    ($([$($generics:tt)*] $source:ty => $value:ty;)+) => {$(
        /// As for [`Unique`].
        impl<$($generics)*> From<$source> for ForeignPtr<$value> {
            #[track_caller]
            fn from(source: $source) -> Self {
                Unique::<$value>::from(source).share()
            }
        }
    )+};
}

share_from! {
    [T: ?Sized + Send + 'static] Box<T> => T;
    [T: Send + 'static] Vec<T> => [T];
    [T: Clone + Send + 'static] &[T] => [T];
    [] String => str;
    [] &str => str;
}
