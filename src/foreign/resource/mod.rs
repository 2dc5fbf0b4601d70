//! Handles of C resources, whose type states the library's threading rule.

mod call;
pub mod callback;
#[cfg(doctest)]
mod compile_fail;
mod handle;
mod lent;
mod rules;

pub use call::Call;
pub use lent::Lent;
pub use rules::{Local, Resource, Serial, Shared};
