//! What memory costs, and when a request may be refused.

#![cfg(target_os = "linux")]

#[path = "../support/blocks.rs"]
mod blocks;
#[path = "../support/bystanders.rs"]
mod bystanders;
#[path = "../support/process.rs"]
mod process;
#[path = "../support/mod.rs"]
mod support;

mod address_space;
mod resident;
mod sandbox;
