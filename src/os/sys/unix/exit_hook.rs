//! One function that runs as a thread exits, if the thread has asked for it: a pthread key's destructor.
//!
//! No model can check the key's ordering, for it is stored before any model starts.

use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Release};

use super::errno::keeping_errno;
use super::system;
use crate::sync::plain::AtomicU64;

const NO_KEY: u64 = u64::MAX;

static KEY: AtomicU64 = AtomicU64::new(NO_KEY);

/// What [`arm`] would cost a thread that has never been armed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FirstUse {
    SignalSafe,
    Allocates,
}

/// Chooses the function, once, at load time. Its argument means nothing.
pub(crate) fn install(hook: extern "C" fn(*mut c_void)) {
    let mut key = 0;
    // SAFETY: `key` is writable, and the destructor's code stays loaded.
    let create = || stay_loaded() && unsafe { libc::pthread_key_create(&mut key, Some(hook)) } == 0;
    if keeping_errno(create) {
        #[allow(clippy::useless_conversion, reason = "a key's width varies")]
        // ORDERING: Release pairs with the Acquire in `key`, whose caller then uses the key.
        KEY.store(key.into(), Release);
    }
}

/// `None` before [`install`], or if the process had no key to spare.
pub(crate) fn first_use() -> Option<FirstUse> {
    key().map(|key| match key < system::KEYS_WITHOUT_ALLOCATION {
        true => FirstUse::SignalSafe,
        false => FirstUse::Allocates,
    })
}

/// Has the function run when the calling thread exits. Returns whether it will.
///
/// A call during the exit makes it run again, up to the three times that the C library allows.
pub(crate) fn arm() -> bool {
    // SAFETY: the key is live, and its destructor ignores the value.
    let set = |key| keeping_errno(|| unsafe { libc::pthread_setspecific(key, ptr::dangling()) });
    key().is_some_and(|key| set(key) == 0)
}

fn key() -> Option<libc::pthread_key_t> {
    // ORDERING: Acquire pairs with the Release in `install`.
    let key = KEY.load(Acquire);
    (key != NO_KEY).then_some(key as libc::pthread_key_t)
}

/// Makes `dlclose` leave this code in place, for threads that exit later run it.
fn stay_loaded() -> bool {
    let Some(this) = object_at(stay_loaded as *const c_void) else {
        // A static executable has no loader to ask, and is never unloaded.
        return true;
    };
    if object_at(system::main_program()).is_some_and(|main| main.dli_fbase == this.dli_fbase) {
        return true;
    }
    let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
    // SAFETY: the name came from the loader, and `RTLD_NOLOAD` runs no new code.
    !unsafe { libc::dlopen(this.dli_fname, flags) }.is_null()
}

fn object_at(address: *const c_void) -> Option<libc::Dl_info> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: `dladdr` only compares the address, and fills `info` when it succeeds.
    unsafe { (libc::dladdr(address, info.as_mut_ptr()) != 0).then(|| info.assume_init()) }
}
