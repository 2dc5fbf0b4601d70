//! `libtenure_malloc.so`: the C interface, and glibc's replaceable `malloc` family.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

mod allocate;
mod caller;
mod entry;
mod free;
mod parts;
mod statistics;
mod tuning;

use tenure_capi::startup;

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = at_load;

/// Does the set-up for a program that has not allocated yet, so that its environment is heeded.
extern "C" fn at_load() {
    startup::ensure();
    caller::find_glibc();
}
