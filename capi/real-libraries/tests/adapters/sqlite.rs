//! SQLite has one allocator for the process, so each test runs in a child.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::thread;

use libsqlite3_sys::*;
use tenure::ffi::{self, sqlite};
use tenure::{Checks, Heap};

use crate::support::in_child;
use crate::{assert_empty, limited, sweep};

/// Runs `job` between SQLite's start and its shutdown, on `heap`.
fn with_sqlite<R>(heap: &Heap, job: impl FnOnce() -> Result<R, c_int>) -> Result<R, c_int> {
    let methods = sqlite3_mem_methods {
        xMalloc: Some(sqlite::malloc),
        xFree: Some(sqlite::free),
        xRealloc: Some(sqlite::realloc),
        xSize: Some(sqlite::size),
        xRoundup: Some(sqlite::roundup),
        xInit: Some(sqlite::init),
        xShutdown: Some(sqlite::shutdown),
        pAppData: ffi::context(heap),
    };
    // SAFETY: nothing else in this process uses SQLite, and the heap outlives the shutdown.
    unsafe {
        assert_eq!(
            sqlite3_config(SQLITE_CONFIG_MALLOC, &raw const methods),
            SQLITE_OK
        );
        let outcome = checked(sqlite3_initialize()).and_then(|()| job());
        assert_eq!(sqlite3_memory_used(), 0);
        assert_eq!(sqlite3_shutdown(), SQLITE_OK);
        outcome
    }
}

fn checked(status: c_int) -> Result<(), c_int> {
    (status == SQLITE_OK).then_some(()).ok_or(status)
}

unsafe extern "C" fn keep(
    answer: *mut c_void,
    _count: c_int,
    columns: *mut *mut c_char,
    _names: *mut *mut c_char,
) -> c_int {
    // SAFETY: `query` passes a string, and selects a column that is never null.
    unsafe { *answer.cast::<String>() = CStr::from_ptr(*columns).to_string_lossy().into_owned() };
    SQLITE_OK
}

/// Runs `script` in a new database, and `inspect` before closing it. Gives the last value.
fn query(script: &CStr, inspect: impl FnOnce()) -> Result<String, c_int> {
    let (mut database, mut answer) = (null_mut(), String::new());
    // SAFETY: the database is used only once it is open, and closing takes any result of opening.
    unsafe {
        let outcome = checked(sqlite3_open(c":memory:".as_ptr(), &mut database)).and_then(|()| {
            let answer = (&raw mut answer).cast();
            checked(sqlite3_exec(
                database,
                script.as_ptr(),
                Some(keep),
                answer,
                null_mut(),
            ))
        });
        inspect();
        assert_eq!(sqlite3_close(database), SQLITE_OK);
        outcome.map(|()| answer)
    }
}

const LARGE: &CStr = c"CREATE TABLE t(n, padding);
    WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < 2000)
        INSERT INTO t SELECT n, printf('%1000d', n) FROM c;
    SELECT sum(n) || ' ' || length(group_concat(padding, '')) FROM t";
const LARGE_ANSWER: &str = "2001000 2000000";

#[test]
fn a_database_lives_in_the_heap() {
    in_child(|| {
        let heap = Heap::builder().checks(Checks::Full).build().unwrap();
        let inspect = || {
            // SAFETY: SQLite is initialized.
            let used = unsafe { sqlite3_memory_used() } as usize;
            assert!(used > 2_000_000 && heap.stats().live_bytes >= used);
        };
        let answer = with_sqlite(&heap, || query(LARGE, inspect));
        assert_eq!(answer.as_deref(), Ok(LARGE_ANSWER));
        assert_empty(&heap);
    });
}

#[test]
fn threads_share_the_heap() {
    in_child(|| {
        let heap = Heap::new().unwrap();
        let job = || {
            let threads = [(); 3].map(|()| thread::spawn(|| query(LARGE, || ())));
            threads.into_iter().map(|t| t.join().unwrap()).collect()
        };
        assert_eq!(
            with_sqlite(&heap, job),
            Ok(vec![LARGE_ANSWER.to_owned(); 3])
        );
        assert!(heap.stats().peak_held_bytes > 2_000_000);
        assert_empty(&heap);
    });
}

#[test]
fn a_limit_becomes_sqlite_nomem() {
    in_child(|| {
        let heap = limited(1 << 20);
        assert_eq!(
            with_sqlite(&heap, || query(LARGE, || ())),
            Err(SQLITE_NOMEM)
        );
        assert_empty(&heap);
    });
}

#[test]
fn every_allocation_may_fail() {
    in_child(|| {
        let script = c"CREATE TABLE t(n); INSERT INTO t VALUES (1), (2), (3);
            SELECT group_concat(n * n, '+') FROM t";
        let heap = Heap::new().unwrap();
        let job = || match with_sqlite(&heap, || query(script, || ())) {
            Err(SQLITE_NOMEM) => false,
            outcome => outcome.unwrap() == "1+4+9",
        };
        assert!(sweep(&heap, job) > 20);
    });
}
