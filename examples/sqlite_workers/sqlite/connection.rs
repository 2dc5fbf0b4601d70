//! Opening, interrupting and closing a database.

use std::ffi::CStr;
use std::ptr;
use std::sync::Once;

use libsqlite3_sys::*;
use tenure::{Finalizable, ForeignPtr, Object, Serial};

use super::error::{Result, check};

pub(super) type Handle = ForeignPtr<Serial<*mut sqlite3>>;

/// A connection, which threads take turns to use. Its statements and backups keep it open.
#[derive(Clone, Debug)]
pub struct Connection(pub(super) Handle);

impl Connection {
    pub fn open(path: &CStr) -> Result<Self> {
        // An open would do this itself, but two threads' first opens would race on a plain flag.
        static STARTED: Once = Once::new();
        // SAFETY: the call has no conditions. If it fails, the open tries again and reports that.
        STARTED.call_once(|| _ = unsafe { sqlite3_initialize() });
        let flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX;
        let mut raw = ptr::null_mut();
        // SAFETY: any thread may use such a connection while no other does, and no other has this
        // one yet. Even one that failed to open must be closed, and closing null does nothing.
        unsafe {
            let code = sqlite3_open_v2(path.as_ptr(), &mut raw, flags, ptr::null());
            let db = Serial::new(raw, |db| check(db, sqlite3_close(db)));
            check(raw, code).map(|()| Self(db))
        }
    }

    /// Makes the statements that are running fail with `SQLITE_INTERRUPT`. It does not wait.
    pub fn interrupt(&self) -> Result<()> {
        // SAFETY: this may run beside any function but the close, which `call_unlocked` holds off.
        let interrupt = |db| unsafe { sqlite3_interrupt(db) };
        Ok(self.0.call_unlocked(interrupt)?)
    }

    /// Closes the connection for every clone. After an error it is still open.
    ///
    /// A statement or a backup gives `Busy`, and a detached statement gives `SQLITE_BUSY`.
    pub fn close(&self) -> Result<()> {
        // SAFETY: the lock is held, and the connection is freed only if the close succeeds.
        let close = |db| unsafe { check(db, sqlite3_close(db)) };
        self.0.try_close(close)?
    }
}

impl Finalizable for Connection {
    fn object(&self) -> &Object {
        self.0.object()
    }
}
