//! Locks, which are loom's in a model. None is signal-safe.
//!
//! | Lock | For |
//! |---|---|
//! | `Mutex` | the library's own records, one at a time: see [`striped`] |
//! | `UserMutex` | a value that a user's code changes under the lock; it may allocate |

pub(crate) mod striped;

pub(crate) use imp::{Bell, Condvar, Mutex, UserMutex, UserMutexGuard, thread, wait_while};

#[cfg(not(tenure_model))]
mod imp {
    pub(crate) use std::sync::Condvar;
    use std::sync::OnceLock;
    pub(crate) use std::thread;
    use std::time::Duration;

    pub(crate) use parking_lot::{Mutex as UserMutex, MutexGuard as UserMutexGuard};

    pub(crate) use super::striped::{Mutex, wait_while};

    /// Wakes one thread that also polls, so a ring may be missed.
    #[derive(Default)]
    pub(crate) struct Bell(OnceLock<thread::Thread>);

    impl Bell {
        /// Takes no lock and allocates nothing.
        pub(crate) fn ring(&self) {
            if let Some(sleeper) = self.0.get() {
                sleeper.unpark();
            }
        }

        pub(crate) fn wait(&self, poll: Duration) {
            self.0.get_or_init(thread::current);
            thread::park_timeout(poll);
        }
    }
}

#[cfg(tenure_model)]
mod imp {
    use std::time::Duration;

    pub(crate) use loom::sync::{Condvar, MutexGuard};
    pub(crate) use loom::thread;
    pub(crate) use {Mutex as UserMutex, MutexGuard as UserMutexGuard};

    #[derive(Default)]
    pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
            self.0.lock().expect("loom does not poison")
        }

        /// A model has no clock.
        pub(crate) fn try_lock_for(&self, _: Duration) -> Option<MutexGuard<'_, T>> {
            Some(self.lock())
        }
    }

    /// A model has no clock: only a wait of no length times out.
    pub(crate) fn wait_while<'a, T>(
        changed: &Condvar,
        mut guard: MutexGuard<'a, T>,
        timeout: Duration,
        mut waiting: impl FnMut(&mut T) -> bool,
    ) -> MutexGuard<'a, T> {
        while waiting(&mut guard) && !timeout.is_zero() {
            guard = changed.wait(guard).expect("loom does not poison");
        }
        guard
    }

    /// A model cannot poll, so this bell misses no ring.
    #[derive(Default)]
    pub(crate) struct Bell {
        rung: Mutex<bool>,
        changed: Condvar,
    }

    impl Bell {
        pub(crate) fn ring(&self) {
            *self.rung.lock() = true;
            self.changed.notify_one();
        }

        pub(crate) fn wait(&self, poll: Duration) {
            *wait_while(&self.changed, self.rung.lock(), poll, |rung| !*rung) = false;
        }
    }
}
