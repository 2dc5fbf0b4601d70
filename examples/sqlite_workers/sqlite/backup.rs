//! Copying a database that is in use.

use std::ffi::{CStr, c_int};

use libsqlite3_sys::*;
use tenure::{ForeignPtr, Serial};

use super::connection::Connection;
use super::error::{Error, Result, check};

/// A copy in progress. It is a child of both connections, and each of its calls locks both.
///
/// Nothing else may use the destination until the end, so only `finish` gives it out.
#[derive(Debug)]
pub struct Backup {
    handle: ForeignPtr<Serial<*mut sqlite3_backup>>,
    destination: Connection,
}

impl Connection {
    /// Starts to copy this database over the one at `path`. Changes made meanwhile are copied too.
    pub fn back_up_to(&self, path: &CStr) -> Result<Backup> {
        let (destination, main) = (Self::open(path)?, c"main".as_ptr());
        // SAFETY: both connections are locked, and they outlive their child, which has both locks.
        let handle = self.0.join(&destination.0, |from, to| unsafe {
            let raw = sqlite3_backup_init(to.raw(), main, from.raw(), main);
            if raw.is_null() {
                check(to.raw(), sqlite3_errcode(to.raw()))?;
                return Err(Error::of(SQLITE_ERROR));
            }
            // This could only repeat the error of a step.
            Ok(from.child(raw, |raw| _ = sqlite3_backup_finish(raw))?)
        })??;
        Ok(Backup {
            handle,
            destination,
        })
    }
}

impl Backup {
    /// Copies up to `pages` pages, or all if it is negative. Returns whether any are left.
    pub fn step(&mut self, pages: c_int) -> Result<bool> {
        // SAFETY: both connections are locked.
        let step = |raw| unsafe { sqlite3_backup_step(raw, pages) };
        match self.handle.call(|backup| step(backup.raw()))? {
            SQLITE_OK => Ok(true),
            SQLITE_DONE => Ok(false),
            code => Err(Error::of(code)),
        }
    }

    /// Copies what is left, and returns the connection to the copy.
    pub fn finish(mut self) -> Result<Connection> {
        self.step(-1)?;
        // SAFETY: both connections are locked, and this frees the backup whatever it returns.
        let finish = |raw| unsafe { sqlite3_backup_finish(raw) };
        match self.handle.consume(finish)? {
            SQLITE_OK => Ok(self.destination),
            code => Err(Error::of(code)),
        }
    }
}
