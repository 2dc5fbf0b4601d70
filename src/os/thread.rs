//! Thread identities and the thread-exit hook.

use core::ffi::c_void;
use core::num::NonZeroUsize;
use core::sync::atomic::Ordering::Relaxed;
use core::{mem, ptr};

use super::cancel::without_cancellation;
use super::word::thread_word;
use super::{keeping_errno, load};
use crate::sync::plain::{AtomicPtr, AtomicUsize};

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

/// The steps of a thread's exit, in their order. Each may use what the later ones give up.
#[derive(Clone, Copy)]
pub(crate) enum ExitStage {
    Writers,
    #[cfg_attr(
        tenure_model,
        allow(dead_code, reason = "a model's readers have no hook")
    )]
    Readers,
    /// The heap stack.
    Stack,
    Lanes,
}

/// Each stage's hook, once any thread has asked for it.
static HOOKS: [AtomicPtr<()>; ExitStage::Lanes as usize + 1] =
    [const { AtomicPtr::new(ptr::null_mut()) }; ExitStage::Lanes as usize + 1];

/// Whether [`at_exit`] can succeed. It cannot before load time, nor in a
/// process that has used up the keys which need no allocation.
pub(crate) fn has_exit_hook() -> bool {
    load::exit_key().is_some()
}

/// Has `hook` run when the calling thread exits. Returns whether it will.
///
/// A stage has one hook, which may also run on threads that never asked for it. If it is asked
/// for during the exit it runs again, up to the three times that the C library allows.
#[must_use]
pub(crate) fn at_exit(stage: ExitStage, hook: fn()) -> bool {
    HOOKS[stage as usize].store(hook as *mut (), Relaxed);
    // A model's threads share one of the system's, and each calls the hook itself.
    cfg!(tenure_loom_heap)
        || load::exit_key().is_some_and(|key| {
            // SAFETY: the key is live, and its destructor ignores the value.
            keeping_errno(|| unsafe { libc::pthread_setspecific(key, ptr::dangling()) }) == 0
        })
}

/// The exit key's destructor.
pub(super) extern "C" fn run_exit_hooks(_: *mut c_void) {
    without_cancellation(|| {
        for hook in HOOKS.iter().map(|hook| hook.load(Relaxed)) {
            // SAFETY: only `at_exit` stores a hook, from a `fn()`.
            if let Some(hook) = unsafe { mem::transmute::<*mut (), Option<fn()>>(hook) } {
                hook();
            }
        }
    });
}
