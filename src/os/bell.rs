//! A word that one thread sleeps on, and that any thread or handler may ring.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::time::Duration;

use crate::sync::{AtomicU32, const_unless_model};

/// Its value is a set of reasons to wake. A ring costs a system call only if it adds one.
pub(crate) struct Bell {
    reasons: AtomicU32,
    #[cfg(tenure_model)]
    futex: modelled::Futex,
}

impl Bell {
    const_unless_model! {
        pub(crate) fn new() -> Self {
            Self {
                reasons: AtomicU32::new(0),
                #[cfg(tenure_model)]
                futex: modelled::Futex::default(),
            }
        }
    }

    pub(crate) fn ring(&self, reasons: u32) {
        // ORDERING: Release pairs with the Acquire in `reset`, and shows why the bell was rung.
        if self.reasons.fetch_or(reasons, Release) & reasons != reasons {
            #[cfg(not(tenure_model))]
            super::sys::wake(&self.reasons);
            #[cfg(tenure_model)]
            self.futex.wake();
        }
    }

    /// Forgets the rings so far.
    pub(crate) fn reset(&self) {
        // ORDERING: Acquire pairs with the Release in `ring`.
        self.reasons.swap(0, Acquire);
    }

    /// Sleeps until the bell has been rung since its reset, for more than the `ignored` reasons.
    /// It may return early. A model has no clock, so there only a ring ends the sleep.
    pub(crate) fn wait(&self, ignored: u32, _timeout: Duration) {
        self.reasons.fetch_or(ignored, Relaxed);
        #[cfg(not(tenure_model))]
        super::sys::wait(&self.reasons, ignored, _timeout);
        #[cfg(tenure_model)]
        self.futex.wait(&self.reasons, ignored);
    }
}

#[cfg(tenure_model)]
mod modelled {
    use core::sync::atomic::Ordering::Relaxed;

    use loom::sync::{Condvar, Mutex};

    use crate::sync::AtomicU32;

    #[derive(Default)]
    pub(super) struct Futex(Mutex<()>, Condvar);

    impl Futex {
        pub(super) fn wake(&self) {
            let _kernel = self.0.lock();
            self.1.notify_all();
        }

        pub(super) fn wait(&self, word: &AtomicU32, expected: u32) {
            let kernel = self.0.lock().expect("loom does not poison");
            if word.load(Relaxed) == expected {
                drop(self.1.wait(kernel));
            }
        }
    }
}
