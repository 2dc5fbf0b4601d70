//! Allocating and freeing in signal handlers. Each test has a process of its own.

#![cfg(target_os = "linux")]

#[path = "../support/blocks.rs"]
mod blocks;
#[path = "../support/process.rs"]
mod process;
#[path = "../support/mod.rs"]
mod support;

#[cfg(target_arch = "x86_64")]
mod every_step;
mod first_call;
mod handlers;
mod no_system_calls;
mod routing;
#[cfg(target_arch = "x86_64")]
mod stepper;
mod storm;
