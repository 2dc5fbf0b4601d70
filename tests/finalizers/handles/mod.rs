//! The kinds of handle, and converting between them.

mod conversions;
mod ownership;
mod traits;
mod weak;
