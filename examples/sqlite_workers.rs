//! Indexes the text files under a directory into SQLite.
//!
//! Workers read files into one shared heap, and the main thread lends them to SQLite, which
//! frees them. Meanwhile a setting is replaced, and a timer's handler uses the same heap.
//!
//!     cargo run --release --example sqlite_workers [DIR]

use std::alloc::Layout;
use std::ffi::{CStr, c_int};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, ptr, str, thread};

use libsqlite3_sys::*;
use tenure::{
    AtomicForeignPtr, ByteArray, Finalizable, ForeignPtr, Heap, Ptr, Unique, epoch, signal,
};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
type Connection = ForeignPtr<Ptr<sqlite3>>;
type Statement = ForeignPtr<Ptr<sqlite3_stmt>>;

const WORKERS: usize = 4;
const LARGEST_FILE: u64 = 16 << 20;

static TICKS: AtomicUsize = AtomicUsize::new(0);

fn main() -> ExitCode {
    let dir = env::args_os().nth(1);
    match run(&dir.map_or(env!("CARGO_MANIFEST_DIR").into(), PathBuf::from)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(dir: &Path) -> Result<()> {
    let mut paths = Vec::new();
    list_files(dir, &mut paths).map_err(|error| format!("cannot read {dir:?}: {error}"))?;

    let heap = Heap::builder().for_signals(true).build()?;
    set_timer(1000);
    heap.enter(|| index(&paths, &heap))?;
    set_timer(0);

    // Replaced settings wait for a grace period.
    epoch::barrier(Duration::from_secs(10))?;
    let stats = heap.stats();
    println!(
        "the timer's handler allocated {} times",
        TICKS.load(Relaxed)
    );
    println!(
        "heap: {} blocks left, {} bytes held at the peak",
        stats.live_blocks, stats.peak_held_bytes
    );
    Ok(())
}

fn index(paths: &[PathBuf], heap: &Heap) -> Result<()> {
    let db = open()?;
    let create = prepare(&db, "create", c"CREATE TABLE files (path, body)")?;
    execute(&create, [])?;
    let insert = prepare(&db, "insert", c"INSERT INTO files VALUES (?, ?)")?;
    let read_size = AtomicForeignPtr::new(ForeignPtr::new(4096))?;

    thread::scope(|scope| -> Result<()> {
        let (sender, files) = mpsc::sync_channel(WORKERS);
        for worker in 0..WORKERS {
            let (sender, read_size) = (sender.clone(), &read_size);
            scope.spawn(move || {
                for path in paths.iter().skip(worker).step_by(WORKERS) {
                    let read_size = *read_size.load();
                    match read_text(path, read_size, heap) {
                        Ok(Some(row)) => _ = sender.send(row),
                        Ok(None) => {}
                        Err(error) => eprintln!("skipping {path:?}: {error}"),
                    }
                }
            });
        }
        drop(sender);
        for (count, row) in files.into_iter().enumerate() {
            execute(&insert, row)?;
            read_size.store(ForeignPtr::new(4096_usize << (count % 5)))?;
        }
        Ok(())
    })?;

    let sql = c"SELECT format('%,d text files, %,d bytes', count(*), sum(length(body))) FROM files
        UNION ALL SELECT * FROM (
            SELECT format('%,12d  %s', length(body), path) FROM files
            ORDER BY length(body) DESC, path LIMIT 5)";
    let select = prepare(&db, "select", sql)?;
    execute(&select, [])?;

    // The statements close first, newest first, although their handles are still here.
    db.finalize()?;
    Ok(())
}

/// Lists regular files, except those that are hidden or in a `target` directory.
fn list_files(dir: &Path, paths: &mut Vec<PathBuf>) -> Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let (name, path, kind) = (entry.file_name(), entry.path(), entry.file_type()?);
        if name.as_encoded_bytes().starts_with(b".") {
            continue;
        }
        if kind.is_file() {
            paths.push(path);
        } else if kind.is_dir() && name != "target" {
            list_files(&path, paths)
                .unwrap_or_else(|error| eprintln!("skipping {path:?}: {error}"));
        }
    }
    Ok(())
}

/// A file's path and contents, or `None` if it is not UTF-8 text.
fn read_text(path: &Path, read_size: usize, heap: &Heap) -> Result<Option<[ByteArray; 2]>> {
    let mut file = File::open(path)?;
    let size = file.metadata()?.len();
    if size > LARGEST_FILE {
        return Err(format!("it is larger than {} MiB", LARGEST_FILE >> 20).into());
    }
    let mut body = Unique::filled_in(0, size as usize, heap)?;
    for part in body.chunks_mut(read_size) {
        file.read_exact(part)?;
    }
    let path = Unique::from_slice_in(path.as_os_str().as_encoded_bytes(), heap)?;
    let is_text = !body.contains(&0) && str::from_utf8(&body).is_ok();
    Ok(is_text.then(|| [path.share(), body.share()]))
}

fn check(code: c_int) -> std::result::Result<(), Error> {
    match code {
        SQLITE_OK => Ok(()),
        _ => Err(Error::new(code)),
    }
}

fn open() -> Result<Connection> {
    let mut db = ptr::null_mut();
    // SAFETY: the name is a C string, and `db` is writable.
    let code = unsafe { sqlite3_open(c":memory:".as_ptr(), &mut db) };
    // Even a connection that failed to open must be closed.
    let db = ForeignPtr::with_finalizer(Ptr::new(db), |db| {
        println!("finalizing the connection");
        // SAFETY: this runs once, after each statement's finalizer.
        check(unsafe { sqlite3_close(db.as_raw()) })
    });
    check(code)?;
    Ok(db)
}

fn prepare(db: &Connection, name: &'static str, sql: &CStr) -> Result<Statement> {
    let mut statement = ptr::null_mut();
    // SAFETY: the connection stays open while it is borrowed.
    check(db.with(|db| unsafe {
        sqlite3_prepare_v2(
            db.as_raw(),
            sql.as_ptr(),
            -1,
            &mut statement,
            ptr::null_mut(),
        )
    })?)?;
    Ok(db.child(Ptr::new(statement), move |statement, _db| {
        println!("finalizing the {name} statement");
        // SAFETY: this runs once, while the connection is open.
        check(unsafe { sqlite3_finalize(statement.as_raw()) })
    })?)
}

/// Binds `blobs` with no copy, runs the statement, and prints each row's first column.
fn execute<const N: usize>(statement: &Statement, blobs: [ByteArray; N]) -> Result<()> {
    let borrow = statement.get()?;
    let statement = borrow.as_raw();
    for (index, blob) in (1..).zip(blobs) {
        let len = blob.len() as u64;
        let loan = blob.into_c_data()?;
        // SAFETY: SQLite calls `release(data)` once, even if the call fails.
        check(unsafe {
            sqlite3_bind_blob64(statement, index, loan.data, len, Some(loan.release))
        })?;
    }
    // SAFETY: the statement is borrowed, and a column's text lasts until the next step.
    unsafe {
        while sqlite3_step(statement) == SQLITE_ROW {
            if let Some(text) = ptr::NonNull::new(sqlite3_column_text(statement, 0).cast_mut()) {
                println!("{}", CStr::from_ptr(text.as_ptr().cast()).to_string_lossy());
            }
        }
        // This also reports a step that failed.
        Ok(check(sqlite3_reset(statement))?)
    }
}

extern "C" fn on_tick(_: c_int) {
    // The scope sends default allocation to the heap that was built `for_signals`.
    signal::scope(|| {
        if let Ok(block) = tenure::alloc(Layout::new::<[u64; 8]>()) {
            TICKS.fetch_add(1, Relaxed);
            // SAFETY: the block is live, and is not used again.
            unsafe { tenure::free(block) };
        }
    });
}

/// Calls `on_tick` every `micros` microseconds. Zero stops the timer.
fn set_timer(micros: libc::suseconds_t) {
    let period = libc::timeval {
        tv_sec: 0,
        tv_usec: micros,
    };
    let timer = libc::itimerval {
        it_interval: period,
        it_value: period,
    };
    // SAFETY: the handler is async-signal-safe, and `timer` is readable.
    unsafe {
        libc::signal(libc::SIGALRM, on_tick as *const () as libc::sighandler_t);
        libc::setitimer(libc::ITIMER_REAL, &timer, ptr::null_mut());
    }
}
