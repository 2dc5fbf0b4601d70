//! A failing system, a long mixed run, and the checkers. Each test has a process of its own.

#![cfg(target_os = "linux")]

#[path = "../support/blocks.rs"]
mod blocks;
#[path = "../support/bystanders.rs"]
mod bystanders;
#[path = "../support/handlers.rs"]
mod handlers;
#[path = "../support/process.rs"]
mod process;
#[path = "../support/mod.rs"]
mod support;
#[path = "../support/tally.rs"]
mod tally;

#[cfg(any(tenure_asan, feature = "valgrind"))]
mod checkers;
mod failing_mmap;
mod refused_calls;
mod soak;
