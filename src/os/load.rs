//! The set-up that cannot be done safely in a handler, done when the code is loaded.

use core::sync::atomic::Ordering::Relaxed;

use super::{sys, thread};
use crate::sync::plain::AtomicBool;

/// Has the loader call a function: before the program's own constructors, or `among` them.
///
/// A static link keeps only the object files that are used. So put this in a module whose
/// statics the rest of the crate needs.
macro_rules! at_load {
    (among $function:path) => {
        $crate::os::at_load!(@in ".init_array", $function);
    };
    ($function:path) => {
        $crate::os::at_load!(@in ".init_array.00200", $function);
    };
    (@in $elf_section:literal, $function:path) => {
        #[used]
        #[cfg_attr(target_os = "linux", unsafe(link_section = $elf_section))]
        #[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
        static AT_LOAD: extern "C" fn() = $function;
    };
}
pub(crate) use at_load;

static HAS_BARRIER: AtomicBool = AtomicBool::new(false);

at_load!(start);

extern "C" fn start() {
    HAS_BARRIER.store(sys::register_barrier(), Relaxed);
    sys::exit_hook::install(thread::run_exit_hooks);
}

pub(super) fn has_barrier() -> bool {
    HAS_BARRIER.load(Relaxed)
}
