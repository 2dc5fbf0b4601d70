//! Objects, their handles and their finalizers.

#[path = "../support/bystanders.rs"]
mod bystanders;
#[path = "../support/handlers.rs"]
mod handlers;
#[path = "../support/process.rs"]
mod process;
#[path = "../support/mod.rs"]
mod support;

mod cancellation;
mod closing;
mod conversions;
mod coroutines;
mod depth;
mod errors;
mod exit;
mod families;
mod forks;
mod late_drops;
mod lending;
mod model;
mod ownership;
mod queues;
mod races;
mod scopes;
mod stable;
mod tracking;
mod traits;
mod vars;
mod weak;
mod witness;
