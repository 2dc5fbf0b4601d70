//! Thread-local storage that a fiber may use on both sides of a move to another thread.
//!
//! The compiler assumes that a function stays on one thread, so it keeps the address of a
//! `thread_local!` across calls. A fiber that moved in such a call would use its old thread's
//! state. So each access here finds the thread again, in a way that the compiler cannot see through.
//!
//! `storage!` declares a function that finds the calling thread's copy of a value, which is
//! never dropped. No user's code may run while the result is in use, for that may move the fiber.

#[cfg_attr(tenure_elf_tls, path = "elf.rs")]
#[cfg_attr(not(tenure_elf_tls), path = "portable.rs")]
mod model;

pub(crate) use model::*;

#[cfg(not(all(tenure_elf_tls, target_arch = "x86_64")))]
mod words {
    use core::sync::atomic::Ordering::Relaxed;

    use crate::sync::plain::AtomicPtr;

    impl<const COUNT: usize> super::Found<[AtomicPtr<()>; COUNT]> {
        #[inline(always)]
        pub(crate) fn read<const INDEX: usize>(self) -> *const () {
            self.with(|words| words[INDEX].load(Relaxed))
        }

        #[inline(always)]
        pub(crate) fn write<const INDEX: usize>(self, value: *const ()) {
            self.with(|words| words[INDEX].store(value.cast_mut(), Relaxed));
        }
    }
}

/// What [`local!`](crate::sync::local) declares. Its closures must run no user's code.
#[cfg(not(tenure_model))]
pub(crate) struct Local<T> {
    /// For a `T` that needs no drop.
    pub(crate) find: fn() -> Found<T>,
    /// For any other. It gives `None` once std has dropped the value.
    pub(crate) find_in_std: fn() -> Option<*const T>,
}

#[cfg(not(tenure_model))]
#[allow(dead_code, reason = "each local uses a part")]
impl<T> Local<T> {
    #[inline(always)]
    pub(crate) fn with<R>(&self, access: impl FnOnce(&T) -> R) -> R {
        const { assert!(!core::mem::needs_drop::<T>(), "use `try_with`") };
        (self.find)().with(access)
    }

    #[inline(always)]
    pub(crate) fn try_with<R>(&self, access: impl FnOnce(&T) -> R) -> Result<R, ()> {
        if !core::mem::needs_drop::<T>() {
            return Ok((self.find)().with(access));
        }
        // SAFETY: std drops the value only at this thread's exit, which is not during the call.
        Ok(access(unsafe { &*(self.find_in_std)().ok_or(())? }))
    }
}
