//! The set-up that cannot be done safely in a handler, done when the code is loaded.
//!
//! No model can check the key's ordering, for it is stored before any model starts.

use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{keeping_errno, platform, thread};
use crate::sync::plain::{AtomicBool, AtomicU64};

const NO_KEY: u64 = u64::MAX;

static EXIT_KEY: AtomicU64 = AtomicU64::new(NO_KEY);
static HAS_BARRIER: AtomicBool = AtomicBool::new(false);

// This shares an object file with the statics above, so a static link keeps it.
#[used]
#[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array.00200"))]
#[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
static AT_LOAD: extern "C" fn() = at_load;

extern "C" fn at_load() {
    keeping_errno(|| {
        HAS_BARRIER.store(platform::register_barrier(), Relaxed);
        if stay_loaded() {
            create_exit_key();
        }
    });
}

/// Makes `dlclose` leave this code in place, for threads that exit later run it.
fn stay_loaded() -> bool {
    let Some(this) = object_at(at_load as *const c_void) else {
        // A static executable has no loader to ask, and is never unloaded.
        return true;
    };
    if object_at(platform::main_program()).is_some_and(|main| main.dli_fbase == this.dli_fbase) {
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

fn create_exit_key() {
    let mut key = 0;
    // SAFETY: `key` is writable, and the destructor's code stays loaded.
    if unsafe { libc::pthread_key_create(&mut key, Some(thread::run_exit_hooks)) } != 0 {
        return;
    }
    #[allow(clippy::useless_conversion, reason = "a key's width varies")]
    // ORDERING: Release pairs with the Acquire in `exit_key`, whose caller then uses the key.
    EXIT_KEY.store(key.into(), Release);
}

/// The key whose destructor runs the exit hooks, if the process had one to spare.
pub(super) fn exit_key() -> Option<libc::pthread_key_t> {
    // ORDERING: Acquire pairs with the Release in `create_exit_key`.
    let key = EXIT_KEY.load(Acquire);
    (key != NO_KEY).then_some(key as libc::pthread_key_t)
}

pub(super) fn has_barrier() -> bool {
    HAS_BARRIER.load(Relaxed)
}
