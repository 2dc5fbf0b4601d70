//! Cells: a handle that readers load while writers replace it.

mod error;
mod optional;
mod record;
mod required;
mod slot;

pub use error::{ExchangeError, StoreError};
pub use optional::AtomicOptionForeignPtr;
pub use required::AtomicForeignPtr;
pub use slot::Loaded;
