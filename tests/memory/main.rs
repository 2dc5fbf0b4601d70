//! What memory costs, and when a request may be refused.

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

mod address_space;
mod aligned;
mod arenas;
mod caches;
mod histories;
mod idle_lanes;
mod resident;
mod resizing;
mod sandbox;
mod sharing;
mod stalls;
