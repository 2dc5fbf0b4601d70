//! Locks: `parking_lot`'s, or loom's in a model. None is signal-safe, and all may allocate.

pub(crate) use imp::{Bell, Condvar, Mutex, MutexGuard, thread, wait_while};

#[cfg(not(tenure_model))]
mod imp {
    use std::sync::OnceLock;
    pub(crate) use std::thread;
    use std::time::Duration;

    pub(crate) use parking_lot::{Condvar, Mutex, MutexGuard};

    /// Sleeps until `waiting` turns false or `timeout` has passed.
    pub(crate) fn wait_while<'a, T>(
        changed: &Condvar,
        mut guard: MutexGuard<'a, T>,
        timeout: Duration,
        waiting: impl FnMut(&mut T) -> bool,
    ) -> MutexGuard<'a, T> {
        changed.wait_while_for(&mut guard, waiting, timeout);
        guard
    }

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

    #[derive(Default)]
    pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
            self.0.lock().expect("loom does not poison")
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
