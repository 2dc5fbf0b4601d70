//! Two lock-free structures on tenure, each of which can be built with a known fault.

#![cfg(loom)]

pub mod queue;
pub mod stack;
