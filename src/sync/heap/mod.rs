//! loom's atomics in the shape that the heap needs, for its own models.
//!
//! The heap's records are statics or zeroed memory, and outlast an execution. So
//! each atomic here is a real one, which keeps its value from one execution to
//! the next, and is found by its address among the execution's loom atomics.

mod execution;

use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Relaxed};
use core::sync::atomic::{self as real, Ordering};

use super::weaken::{self, weakened};
use execution::{Execution, Shadow};

/// Starts an execution. Its first thread calls this before it does anything else.
pub(crate) fn begin_execution() {
    Execution::begin();
}

macro_rules! atomic {
    ($name:ident $(<$t:ident>)?, $value:ty, $to_word:expr, $from_word:expr) => {
        #[repr(transparent)]
        pub(crate) struct $name $(<$t>)? (real::$name $(<$t>)?);

        #[allow(dead_code, reason = "each width uses a part")]
        impl $(<$t>)? $name $(<$t>)? {
            pub(crate) const fn new(value: $value) -> Self {
                Self(real::$name::new(value))
            }

            fn shadow(&self) -> Shadow {
                Execution::shadow(ptr::from_ref(self).addr(), $to_word(self.0.load(Relaxed)))
            }

            #[track_caller]
            pub(crate) fn load(&self, order: Ordering) -> $value {
                $from_word(self.shadow().load(weakened(order)))
            }

            #[track_caller]
            pub(crate) fn store(&self, value: $value, order: Ordering) {
                self.shadow().store($to_word(value), weakened(order));
                self.0.store(value, Relaxed);
            }

            #[track_caller]
            pub(crate) fn swap(&self, value: $value, order: Ordering) -> $value {
                let old = self.shadow().swap($to_word(value), weakened(order));
                self.0.store(value, Relaxed);
                $from_word(old)
            }

            #[track_caller]
            pub(crate) fn compare_exchange(
                &self,
                old: $value,
                new: $value,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$value, $value> {
                let orders = [weakened(success), weakened(failure)];
                self.shadow()
                    .compare_exchange($to_word(old), $to_word(new), orders)
                    .inspect(|_| self.0.store(new, Relaxed))
                    .map($from_word)
                    .map_err($from_word)
            }

            #[track_caller]
            pub(crate) fn fetch_update(
                &self,
                success: Ordering,
                failure: Ordering,
                mut update: impl FnMut($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                let mut old = self.load(failure);
                let is_stale = old != self.0.load(Relaxed);
                while let Some(new) = update(old) {
                    // The exchange will fail, and go on as the execution that read the newest value does.
                    if is_stale {
                        loom::skip_branch();
                    }
                    match self.compare_exchange(old, new, success, failure) {
                        Ok(old) => return Ok(old),
                        Err(newer) => old = newer,
                    }
                }
                Err(old)
            }
        }
    };
}

macro_rules! integer {
    ($name:ident, $value:ty) => {
        atomic!($name, $value, |value| value as u64, |word| word as $value);

        #[allow(dead_code, reason = "each width uses a part")]
        impl $name {
            #[track_caller]
            pub(crate) fn fetch_add(&self, amount: $value, order: Ordering) -> $value {
                self.modify(order, |old| old.wrapping_add(amount))
            }

            #[track_caller]
            pub(crate) fn fetch_sub(&self, amount: $value, order: Ordering) -> $value {
                self.modify(order, |old| old.wrapping_sub(amount))
            }

            #[track_caller]
            pub(crate) fn fetch_or(&self, bits: $value, order: Ordering) -> $value {
                self.modify(order, |old| old | bits)
            }

            #[track_caller]
            pub(crate) fn fetch_and(&self, bits: $value, order: Ordering) -> $value {
                self.modify(order, |old| old & bits)
            }

            /// The real atomic has the newest value, so this is one step unless it is preempted.
            #[track_caller]
            fn modify(&self, order: Ordering, change: impl Fn($value) -> $value) -> $value {
                let mut old = self.0.load(Relaxed);
                while let Err(newer) = self.compare_exchange(old, change(old), order, Relaxed) {
                    old = newer;
                }
                old
            }
        }
    };
}

integer!(AtomicU8, u8);
integer!(AtomicU64, u64);
integer!(AtomicUsize, usize);
atomic!(
    AtomicPtr<T>,
    *mut T,
    |value: *mut T| value.expose_provenance() as u64,
    |word| ptr::with_exposed_provenance_mut::<T>(word as usize)
);

/// The two halves of `os::barrier`.
///
/// loom's `SeqCst` fences order each other and all that came before them, which would hide a
/// missing `Acquire` or `Release`. So each thread has a gate: a light half passes through its
/// own, and a heavy half through everyone else's. Two light halves order nothing.
pub(crate) mod split {
    use super::{AcqRel, Execution, weaken};

    #[track_caller]
    pub(crate) fn light() {
        if weaken::keeps_fence() {
            Execution::pass_gates(|is_own| is_own, AcqRel);
        }
    }

    #[track_caller]
    pub(crate) fn heavy() {
        if weaken::keeps_fence() {
            Execution::pass_gates(|is_own| !is_own, AcqRel);
        }
    }
}

/// Fails the model unless every earlier write at this address happens before now.
pub(crate) fn note_read<T>(place: *const T) {
    Execution::with_canary(place.addr(), |canary| canary.with(|_| ()));
}

/// Fails the model unless every earlier use of this address happens before now.
pub(crate) fn note_write<T>(place: *const T) {
    Execution::with_canary(place.addr(), |canary| canary.with_mut(|_| ()));
}

/// Stands for data that one thread at a time may use.
pub(crate) struct Exclusive;

impl Exclusive {
    pub(crate) const fn new() -> Self {
        Self
    }

    pub(crate) fn touch(&self) {
        note_write(self);
    }
}
