//! Thread identities and the thread-exit hook.

use core::ffi::c_void;
use core::num::NonZeroUsize;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;

use super::word::thread_word;
use super::{keeping_errno, load};
use crate::sync::plain::AtomicUsize;

thread_word! {
    mod identity: *const ();
}

/// Names a thread. No later thread gets the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ThreadId(NonZeroUsize);

impl ThreadId {
    #[inline]
    pub(crate) fn current() -> Self {
        NonZeroUsize::new(identity::get().addr()).map_or_else(Self::assign, Self)
    }

    #[cold]
    fn assign() -> Self {
        static ASSIGNED: AtomicUsize = AtomicUsize::new(0);
        let id = NonZeroUsize::MIN.saturating_add(ASSIGNED.fetch_add(1, Relaxed));
        // A handler that interrupts this call may take an identity first, and that one stands.
        identity::replace(ptr::null(), ptr::without_provenance(id.get()));
        Self(NonZeroUsize::new(identity::get().addr()).unwrap_or(id))
    }

    pub(crate) fn get(self) -> usize {
        self.0.get()
    }
}

/// What to call when a thread exits.
pub(crate) struct ExitHook(pub(crate) fn());

/// Whether [`at_exit`] can succeed. It cannot before load time, nor in a
/// process that has used up the keys which need no allocation.
pub(crate) fn has_exit_hook() -> bool {
    load::exit_key().is_some()
}

/// Makes `hook` the calling thread's one exit hook. Returns whether it will run.
#[must_use]
pub(crate) fn at_exit(hook: &'static ExitHook) -> bool {
    // A model's threads share one of the system's, and each calls the hook itself.
    cfg!(tenure_loom_heap)
        || load::exit_key().is_some_and(|key| {
            let value = ptr::from_ref(hook).cast();
            // SAFETY: the key is live, and `run_exit_hook` expects this value.
            keeping_errno(|| unsafe { libc::pthread_setspecific(key, value) }) == 0
        })
}

/// The exit key's destructor.
pub(super) unsafe extern "C" fn run_exit_hook(hook: *mut c_void) {
    // SAFETY: only `at_exit` sets the key, to a `&'static ExitHook`.
    unsafe { &*hook.cast::<ExitHook>() }.0();
}
