//! Chooses blocks at random, and keeps each one's call stack until it is freed.
//!
//! A sampled block is an ordinary block, and its record lies outside every heap. Without the
//! `profile` feature each hook here does nothing. docs/design/profiles.md has the reasons.

#[cfg(feature = "profile")]
mod hooks;
#[cfg(not(feature = "profile"))]
#[path = "off.rs"]
mod hooks;
#[cfg(feature = "profile")]
mod index;
#[cfg(feature = "profile")]
pub(crate) mod record;
#[cfg(feature = "profile")]
mod tripwire;

pub(crate) use hooks::*;
