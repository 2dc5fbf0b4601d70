//! Each thread's words, kept under pthread keys.
//!
//! Reading a key never allocates, which a Rust thread-local in a shared library
//! cannot promise. Nor does setting one of glibc's first 32, so the keys are
//! made as early as possible.

use core::ffi::c_void;
use core::ptr;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{AcqRel, Acquire};

const NOT_MADE: libc::pthread_key_t = libc::pthread_key_t::MAX;

type Destructor = unsafe extern "C" fn(*mut c_void);

/// A pointer for each thread, which starts as null.
pub(crate) struct ThreadWord {
    key: AtomicU32,
    at_exit: Option<Destructor>,
}

impl ThreadWord {
    /// `at_exit` gets the word of a thread that exits with it set.
    pub(crate) const fn new(at_exit: Option<Destructor>) -> Self {
        let key = AtomicU32::new(NOT_MADE);
        Self { key, at_exit }
    }

    /// The key, unless the process has none left. Never waits for another caller.
    pub(crate) fn key(&self) -> Option<libc::pthread_key_t> {
        // ORDERING: Acquire pairs with the exchange below, so the key's record is seen.
        let mut key = self.key.load(Acquire);
        if key != NOT_MADE {
            return Some(key);
        }
        // SAFETY: `key` is writable, and tenure keeps the destructor's code loaded.
        if unsafe { libc::pthread_key_create(&mut key, self.at_exit) } != 0 {
            return None;
        }
        // ORDERING: publishes our key to the load above, or receives the winner's.
        let Err(winner) = self.key.compare_exchange(NOT_MADE, key, AcqRel, Acquire) else {
            return Some(key);
        };
        // SAFETY: the key is ours, and no thread has used it.
        unsafe { libc::pthread_key_delete(key) };
        Some(winner)
    }

    pub(crate) fn get(&self) -> *mut c_void {
        // SAFETY: the key is never deleted.
        let read = |key| unsafe { libc::pthread_getspecific(key) };
        self.key().map_or(ptr::null_mut(), read)
    }

    /// Returns whether the word was set. Once it has been on a thread, it always is.
    ///
    /// # Safety
    ///
    /// `value` is null or fit for the destructor.
    pub(crate) unsafe fn set(&self, value: *const c_void) -> bool {
        // SAFETY: the key is never deleted, and the caller answers for the value.
        let write = |key| unsafe { libc::pthread_setspecific(key, value) } == 0;
        self.key().is_some_and(write)
    }
}
