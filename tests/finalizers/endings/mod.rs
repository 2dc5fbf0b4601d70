//! Finalizers when a thread or the process exits, is cancelled, or forks.

mod cancellation;
mod exit;
mod forks;
mod late_drops;
