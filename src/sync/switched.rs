//! loom's atomics, with each ordering passed through the switch in [`weaken`](super::weaken).
//!
//! Only `loom-tests/weaken` builds these. Every other model has loom's own types.

#![allow(dead_code, reason = "each width uses a part")]

use core::sync::atomic::Ordering;

use loom::sync::atomic as modelled;

use super::weaken::{keeps_fence, weakened};

#[track_caller]
pub(crate) fn fence(order: Ordering) {
    if keeps_fence() {
        modelled::fence(order);
    }
}

/// Methods that take one operand and return the old value.
macro_rules! updates {
    ($value:ty: $($method:ident),+) => {$(
        #[track_caller]
        pub(crate) fn $method(&self, operand: $value, order: Ordering) -> $value {
            self.0.$method(operand, weakened(order))
        }
    )+};
}

macro_rules! exchanges {
    ($value:ty: $($method:ident),+) => {$(
        #[track_caller]
        pub(crate) fn $method(
            &self,
            old: $value,
            new: $value,
            success: Ordering,
            failure: Ordering,
        ) -> Result<$value, $value> {
            self.0.$method(old, new, weakened(success), weakened(failure))
        }
    )+};
}

macro_rules! atomic {
    ($name:ident $(<$t:ident>)?, $value:ty $(, $update:ident)*) => {
        pub(crate) struct $name $(<$t>)? (modelled::$name $(<$t>)?);

        impl $(<$t>)? $name $(<$t>)? {
            #[track_caller]
            pub(crate) fn new(value: $value) -> Self {
                Self(modelled::$name::new(value))
            }

            #[track_caller]
            pub(crate) fn load(&self, order: Ordering) -> $value {
                self.0.load(weakened(order))
            }

            #[track_caller]
            pub(crate) fn store(&self, value: $value, order: Ordering) {
                self.0.store(value, weakened(order));
            }

            #[track_caller]
            pub(crate) fn fetch_update(
                &self,
                success: Ordering,
                failure: Ordering,
                update: impl FnMut($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                self.0.fetch_update(weakened(success), weakened(failure), update)
            }

            updates!($value: swap $(, $update)*);
            exchanges!($value: compare_exchange, compare_exchange_weak);
        }
    };
}

atomic!(AtomicBool, bool);
atomic!(AtomicPtr<T>, *mut T);
atomic!(AtomicU8, u8, fetch_add, fetch_sub, fetch_or);
atomic!(AtomicU32, u32, fetch_add, fetch_sub, fetch_or);
atomic!(AtomicU64, u64, fetch_add, fetch_sub, fetch_or);
atomic!(AtomicUsize, usize, fetch_add, fetch_sub, fetch_or);
