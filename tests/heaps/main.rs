//! Heaps, pools and reports, seen from outside.

#[path = "../support/blocks.rs"]
mod blocks;
#[path = "../support/bystanders.rs"]
mod bystanders;
#[cfg(target_os = "linux")]
#[path = "../support/handlers.rs"]
mod handlers;
#[cfg(target_os = "linux")]
#[path = "../support/process.rs"]
mod process;
#[path = "../support/mod.rs"]
mod support;

mod allocation;
mod attributes;
mod budgets;
mod checks;
mod collections;
mod entering;
#[cfg(target_os = "linux")]
mod hostile;
#[cfg(target_os = "linux")]
mod interruptions;
#[cfg(target_os = "linux")]
mod lookalikes;
#[cfg(target_os = "linux")]
mod memory;
mod model;
mod placement;
mod pool;
#[cfg(target_os = "linux")]
mod programs;
mod refusals;
mod threads;
mod traits;
mod unseen_work;
mod usage;
