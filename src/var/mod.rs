//! Shared variables that can carry finalizers.

mod mut_var;
mod mvar;

pub use mut_var::MutVar;
pub use mvar::MVar;
