//! Allocating and freeing in signal handlers. Each test has a process of its own.

#![cfg(target_os = "linux")]

#[path = "../support/alternate_stack.rs"]
mod alternate_stack;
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
#[cfg(target_arch = "x86_64")]
#[path = "../support/tally.rs"]
mod tally;

#[cfg(target_arch = "x86_64")]
mod every_step;
#[cfg(target_arch = "x86_64")]
mod every_step_beside_sleepers;
#[cfg(target_arch = "x86_64")]
mod every_step_of_handles;
#[cfg(target_arch = "x86_64")]
mod every_step_until_exit;
mod first_call;
mod no_system_calls;
mod routing;
mod small_stack;
#[cfg(target_arch = "x86_64")]
mod stepper;
mod storm;
