//! Whether the running code may wait: the state that `signal::scope` and `realtime::scope` set.

use core::mem;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;

use crate::os::word::thread_word;
use crate::sync::plain::AtomicPtr;

thread_word! {
    /// The thread's [`Scope::as_word`]. Only the heap stack sets it.
    pub(crate) mod word: *const ();
}

const SIGNAL: usize = 1;

/// Null, or a `fn()` that brings the word up to date.
static REVIEW: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());

/// From now on, has a thread that seems to be in a scope call `review` first, since a fiber may
/// have ended that scope on another thread.
pub(crate) fn review_before_use(review: fn()) {
    REVIEW.store(review as *mut (), Relaxed);
}

/// The innermost scope of a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Normal,
    Signal,
    /// Carries the object layer's queue, which is at least word-aligned. It lives until the
    /// thread next runs a user's code.
    Realtime(NonNull<()>),
}

impl Scope {
    #[inline]
    pub(crate) fn current() -> Self {
        match word::get().is_null() {
            true => Self::Normal,
            false => Self::reviewed(),
        }
    }

    #[cold]
    fn reviewed() -> Self {
        // SAFETY: only `review_before_use` stores there.
        let review = unsafe { mem::transmute::<*mut (), Option<fn()>>(REVIEW.load(Relaxed)) };
        if let Some(review) = review {
            review();
        }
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

    #[inline]
    pub(crate) fn as_word(self) -> *const () {
        match self {
            Self::Normal => ptr::null(),
            Self::Signal => ptr::without_provenance(SIGNAL),
            Self::Realtime(queue) => queue.as_ptr(),
        }
    }
}
