//! A safe binding of SQLite.
//!
//! A connection is opened with `SQLITE_OPEN_NOMUTEX`, so its only lock is the one that a
//! [`Serial`](tenure::Serial) shares with its children.
//!
//! The text of the SQL is trusted: SQLite has pragmas and functions, such as `fts3_tokenizer`, that
//! can break its own memory safety.

mod backup;
mod callbacks;
mod connection;
mod error;
mod statement;

pub use connection::Connection;
pub use error::{Error, Result};
pub use statement::Statement;
