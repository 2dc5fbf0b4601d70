//! The back end for Linux and macOS.

pub(super) mod cancel;
pub(super) mod errno;
pub(crate) mod exit_hook;
pub(super) mod memory;
pub(super) mod process;
#[cfg(not(tenure_model))]
pub(super) mod spawn;
pub(super) mod time;
#[cfg(feature = "profile")]
#[path = "linux_unwind.rs"]
pub(crate) mod unwind;

/// The calls that differ between the two.
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
pub(super) mod system;
