//! Fields with one writer at a time, which other threads may glance at.
//!
//! Each is a `Relaxed` atomic, so it costs what a plain field does and a racing
//! read is stale rather than undefined. A protocol above orders the writers.
//! Zeroed memory is a valid value of each.

use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{
    AtomicBool, AtomicI32, AtomicIsize, AtomicPtr, AtomicU8, AtomicU16, AtomicU32, AtomicUsize,
};

macro_rules! field {
    ($name:ident, $atomic:ty, $value:ty, $zero:expr $(, $add:ident, $sub:ident)?) => {
        #[derive(Debug)]
        #[repr(transparent)]
        pub(crate) struct $name($atomic);

        #[allow(dead_code, reason = "each width uses a part")]
        impl $name {
            pub(crate) const fn zero() -> Self {
                Self::new($zero)
            }

            pub(crate) const fn new(value: $value) -> Self {
                Self(<$atomic>::new(value))
            }

            #[cfg_attr(tenure_optimized, inline(always))]
            pub(crate) fn get(&self) -> $value {
                self.0.load(Relaxed)
            }

            /// A plain read, which the compiler can fold into the instruction that uses it.
            ///
            /// # Safety
            ///
            /// No other thread is writing the field.
            #[cfg_attr(tenure_optimized, inline(always))]
            pub(crate) unsafe fn get_settled(&self) -> $value {
                // SAFETY: reads do not race with reads.
                unsafe { self.0.as_ptr().read() }
            }

            #[cfg_attr(tenure_optimized, inline(always))]
            pub(crate) fn set(&self, value: $value) {
                self.0.store(value, Relaxed);
            }

            $(
                #[cfg_attr(tenure_optimized, inline(always))]
                pub(crate) fn $add(&self, amount: $value) {
                    self.set(self.get().wrapping_add(amount));
                }

                #[cfg_attr(tenure_optimized, inline(always))]
                pub(crate) fn $sub(&self, amount: $value) {
                    self.set(self.get().wrapping_sub(amount));
                }
            )?
        }
    };
}

field!(Flag, AtomicBool, bool, false);
field!(Byte, AtomicU8, u8, 0);
field!(Quarter, AtomicU16, u16, 0, add, sub);
field!(SignedHalf, AtomicI32, i32, 0, add, sub);
field!(Half, AtomicU32, u32, 0, add, sub);
field!(Word, AtomicUsize, usize, 0, add, sub);
field!(Signed, AtomicIsize, isize, 0, add, sub);
field!(Address, AtomicPtr<u8>, *mut u8, ptr::null_mut());

/// An optional reference to a record that is never unmapped.
#[repr(transparent)]
pub(crate) struct Link<T: 'static>(AtomicPtr<T>);

impl<T: Sync> Link<T> {
    pub(crate) const fn none() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    pub(crate) const fn to(record: &'static T) -> Self {
        Self(AtomicPtr::new(ptr::from_ref(record).cast_mut()))
    }

    #[cfg_attr(tenure_optimized, inline(always))]
    pub(crate) fn get(&self) -> Option<&'static T> {
        // SAFETY: only `set` writes the pointer, from a `&'static T`.
        unsafe { self.0.load(Relaxed).as_ref() }
    }

    /// # Safety
    ///
    /// The link has been set to `Some`, before this call, and not cleared since.
    #[cfg_attr(tenure_optimized, inline(always))]
    pub(crate) unsafe fn get_unchecked(&self) -> &'static T {
        // SAFETY: the caller knows that the link is set.
        unsafe { self.get().unwrap_unchecked() }
    }

    #[cfg_attr(tenure_optimized, inline(always))]
    pub(crate) fn set(&self, record: Option<&'static T>) {
        self.0.store(raw(record), Relaxed);
    }
}

/// A record's address, in the form that an `AtomicPtr` takes.
#[cfg_attr(tenure_optimized, inline(always))]
pub(crate) fn raw<T>(record: Option<&T>) -> *mut T {
    record.map_or(ptr::null_mut(), |record| ptr::from_ref(record).cast_mut())
}
