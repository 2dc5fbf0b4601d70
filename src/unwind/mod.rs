//! Walks the calling thread's stack by the modules' unwind tables, so it needs no frame pointers.
//!
//! Any handler may walk. Nothing here locks, waits or allocates, and nothing needs setting up.
//! A walk ends at the first frame that it has no rule for, and never guesses.

mod machine;
mod rule;
mod stack;
mod tables;
mod walker;

pub(crate) use walker::walk;
