//! Calls on resources, against the handles and locks that a binding would use without tenure.

use std::cell::RefCell;
use std::ffi::CString;
use std::hint::black_box;
use std::os::unix::ffi::OsStrExt;
use std::ptr::{null_mut, slice_from_raw_parts};
use std::rc::Rc;
use std::sync::Arc;

use lmdb_master_sys::*;
use parking_lot::Mutex;
use tempfile::TempDir;
use tenure::{ForeignPtr, Local, Ptr, Serial};
use tenure_rows::{Contest, Request};

/// The least that a C function can cost: a call that the compiler cannot see through.
#[inline(never)]
extern "C" fn c_function(raw: usize) {
    black_box(raw);
}

fn serial_number() -> ForeignPtr<Serial<usize>> {
    // SAFETY: any thread may use a number.
    black_box(unsafe { Serial::new(7, drop) })
}

pub fn serial(request: &Request) {
    let theirs = || black_box(Arc::new(Mutex::new(7)));
    Contest::new(request)
        .with("tenure", |plan| {
            plan.each(serial_number, |it| {
                it.call(|it| c_function(it.raw())).unwrap()
            })
        })
        .with("Arc<Mutex>", |plan| {
            plan.each(theirs, |it| c_function(*it.lock()))
        })
        .run();
}

pub fn local(request: &Request) {
    // SAFETY: a number stays valid.
    let ours = || black_box(unsafe { Local::new(7, drop) });
    let theirs = || black_box(Rc::new(RefCell::new(7)));
    Contest::new(request)
        .with("tenure", |plan| {
            plan.each(ours, |it| it.call(|it| c_function(it.raw())).unwrap())
        })
        .with("Rc<RefCell>", |plan| {
            plan.each(theirs, |it| c_function(*it.borrow_mut()))
        })
        .run();
}

pub fn inside_a_call(request: &Request) {
    const TURNS: usize = 10_000;
    Contest::new(request)
        .with("tenure", |plan| {
            plan.run(|clock, _| {
                let handle = serial_number();
                let pass = || handle.call(|it| (0..TURNS).for_each(|_| c_function(it.raw())));
                clock.repeat(TURNS, || pass().unwrap());
            })
        })
        .with("no handle", |plan| {
            plan.run(|clock, _| {
                let raw = black_box(7);
                clock.repeat(TURNS, || (0..TURNS).for_each(|_| c_function(raw)));
            })
        })
        .run();
}

/// An LMDB environment with a thousand entries.
struct Database {
    env: Ptr<MDB_env>,
    dbi: MDB_dbi,
    _folder: TempDir,
}

fn value_of(bytes: &[u8]) -> MDB_val {
    MDB_val {
        mv_size: bytes.len(),
        mv_data: bytes.as_ptr().cast_mut().cast(),
    }
}

impl Database {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let path = CString::new(folder.path().as_os_str().as_bytes()).unwrap();
        let (mut env, mut txn, mut dbi) = (null_mut(), null_mut(), 0);
        // SAFETY: each call gets what the one before has opened.
        unsafe {
            assert_eq!(mdb_env_create(&mut env), 0);
            assert_eq!(
                mdb_env_open(env, path.as_ptr(), MDB_NOTLS | MDB_NOSYNC, 0o600),
                0
            );
            assert_eq!(mdb_txn_begin(env, null_mut(), 0, &mut txn), 0);
            assert_eq!(mdb_dbi_open(txn, null_mut(), 0, &mut dbi), 0);
            for key in (0..1000_u32).map(u32::to_be_bytes) {
                assert_eq!(
                    mdb_put(txn, dbi, &mut value_of(&key), &mut value_of(&key), 0),
                    0
                );
            }
            assert_eq!(mdb_txn_commit(txn), 0);
        }
        Self {
            env: Ptr::new(env),
            dbi,
            _folder: folder,
        }
    }

    fn begin(&self) -> *mut MDB_txn {
        let mut txn = null_mut();
        // SAFETY: the environment is open.
        let code = unsafe { mdb_txn_begin(self.env.as_raw(), null_mut(), MDB_RDONLY, &mut txn) };
        assert_eq!(code, 0);
        txn
    }

    /// # Safety
    ///
    /// `txn` is open, and is the caller's alone.
    unsafe fn open_cursor(&self, txn: *mut MDB_txn) -> *mut MDB_cursor {
        let mut cursor = null_mut();
        // SAFETY: the condition is our own.
        assert_eq!(unsafe { mdb_cursor_open(txn, self.dbi, &mut cursor) }, 0);
        cursor
    }

    fn our_txn(&self) -> ForeignPtr<Serial<*mut MDB_txn>> {
        // SAFETY: with `MDB_NOTLS`, any thread may use a read transaction, one at a time.
        unsafe { Serial::new(self.begin(), |txn| mdb_txn_abort(txn)) }
    }

    fn our_cursor(
        &self,
        txn: &ForeignPtr<Serial<*mut MDB_txn>>,
    ) -> ForeignPtr<Serial<*mut MDB_cursor>> {
        // SAFETY: the call holds the transaction's lock, which the cursor shares.
        let cursor = txn.call(|txn| unsafe {
            txn.child(self.open_cursor(txn.raw()), |cursor| {
                mdb_cursor_close(cursor)
            })
        });
        cursor.unwrap().unwrap()
    }

    fn their_txn(&self) -> Arc<Mutex<Txn>> {
        Arc::new(Mutex::new(Txn(Ptr::new(self.begin()))))
    }

    fn their_cursor(&self, txn: &Arc<Mutex<Txn>>) -> Cursor {
        // SAFETY: we hold the transaction's lock.
        let cursor = unsafe { self.open_cursor(txn.lock().0.as_raw()) };
        Cursor(cursor, Arc::clone(txn))
    }
}

struct Txn(Ptr<MDB_txn>);

impl Drop for Txn {
    fn drop(&mut self) {
        // SAFETY: its cursors are closed.
        unsafe { mdb_txn_abort(self.0.as_raw()) };
    }
}

struct Cursor(*mut MDB_cursor, Arc<Mutex<Txn>>);

impl Drop for Cursor {
    fn drop(&mut self) {
        let _locked = self.1.lock();
        // SAFETY: we hold the transaction's lock.
        unsafe { mdb_cursor_close(self.0) };
    }
}

pub fn child(request: &Request) {
    let db = &Database::new();
    Contest::new(request)
        .with("tenure", |plan| {
            plan.each(|| db.our_txn(), |txn| drop(black_box(db.our_cursor(txn))))
        })
        .with("Arc<Mutex>", |plan| {
            plan.each(
                || db.their_txn(),
                |txn| drop(black_box(db.their_cursor(txn))),
            )
        })
        .run();
}

/// The next value, and after the last the first.
///
/// # Safety
///
/// `cursor` is open, and is the caller's alone.
#[inline]
unsafe fn next_value(cursor: *mut MDB_cursor) -> *const [u8] {
    let (mut key, mut value) = (value_of(&[]), value_of(&[]));
    // SAFETY: the condition is our own.
    let mut get = |step| unsafe { mdb_cursor_get(cursor, &mut key, &mut value, step) } == 0;
    assert!(get(MDB_NEXT) || get(MDB_FIRST));
    slice_from_raw_parts(value.mv_data.cast(), value.mv_size)
}

pub fn step(request: &Request) {
    let db = &Database::new();
    let ours = |cursor: &mut ForeignPtr<Serial<_>>| {
        // SAFETY: the call holds the lock, and a value lasts as long as its transaction.
        let value = cursor.call(|cursor| unsafe { cursor.lend(next_value(cursor.raw())) });
        drop(black_box(value.unwrap()));
    };
    let theirs = |cursor: &mut Cursor| {
        let locked = cursor.1.lock();
        // SAFETY: we hold the transaction's lock.
        let value = unsafe { next_value(cursor.0) };
        drop(locked);
        drop(black_box((value, Arc::clone(&cursor.1))));
    };
    Contest::new(request)
        .with("tenure", |plan| {
            plan.each(|| db.our_cursor(&db.our_txn()), ours)
        })
        .with("Arc<Mutex>", |plan| {
            plan.each(|| db.their_cursor(&db.their_txn()), theirs)
        })
        .run();
}
