//! Whether the running code may wait: the state that `signal::scope` and `realtime::scope` set.

use core::ptr::{self, NonNull};

use super::word::thread_word;

thread_word! {
    /// Null in normal code, [`SIGNAL`] in a signal scope, and otherwise the queue.
    mod word: *const ();
}

const SIGNAL: usize = 1;

/// The innermost scope of a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Normal,
    Signal,
    /// Carries the object layer's queue, which is at least word-aligned.
    Realtime(NonNull<()>),
}

impl Scope {
    #[inline]
    pub(crate) fn current() -> Self {
        match NonNull::new(word::get().cast_mut()) {
            None => Self::Normal,
            Some(tag) if tag.addr().get() == SIGNAL => Self::Signal,
            Some(queue) => Self::Realtime(queue),
        }
    }

    #[inline]
    pub(crate) fn is_normal(self) -> bool {
        self == Self::Normal
    }

    /// Runs `body` in this scope.
    #[inline]
    pub(crate) fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        let _entered = self.push();
        body()
    }

    /// Stays in this scope until the result is dropped.
    #[inline]
    pub(crate) fn push(self) -> EnteredScope {
        let outer = EnteredScope(word::get());
        word::set(match self {
            Self::Normal => ptr::null(),
            Self::Signal => ptr::without_provenance(SIGNAL),
            Self::Realtime(queue) => queue.as_ptr(),
        });
        outer
    }
}

/// Restores the outer scope when dropped.
#[derive(Debug)]
pub(crate) struct EnteredScope(*const ());

impl Drop for EnteredScope {
    #[inline]
    fn drop(&mut self) {
        word::set(self.0);
    }
}
