//! Indexes the text files under a directory into SQLite, through a safe binding.
//!
//! Workers read files into one shared heap, and the main thread lends them to SQLite, which
//! frees them. Meanwhile a setting is replaced, and a timer's handler uses the same heap.
//! A backup of the index then goes on a tour of the rest of the binding.
//!
//!     cargo run --release --example sqlite_workers [DIR]

#![deny(unsafe_code)]

mod files;
#[allow(unsafe_code)]
mod sqlite;
#[cfg(test)]
mod tests;
#[allow(unsafe_code)]
mod timer;
mod tour;

use std::ffi::CStr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use tenure::{AtomicForeignPtr, Finalizable, ForeignPtr, Heap, epoch};

use sqlite::{Connection, Statement};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const WORKERS: usize = 4;
const PAGES_PER_STEP: i32 = 64;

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
    files::list(dir, &mut paths).map_err(|error| format!("cannot read {dir:?}: {error}"))?;

    let heap = Heap::builder().for_signals(true).build()?;
    timer::set(1000);
    heap.enter(|| tour::run(index(&paths, &heap)?))?;
    timer::set(0);

    // Replaced settings wait for a grace period.
    epoch::barrier(Duration::from_secs(10))?;
    let stats = heap.stats();
    println!("the timer's handler allocated {} times", timer::ticks());
    println!(
        "heap: {} blocks left, {} bytes held at the peak",
        stats.live_blocks, stats.peak_held_bytes
    );
    Ok(())
}

/// Builds the index, prints its largest files, and returns a backup of it.
fn index(paths: &[PathBuf], heap: &Heap) -> Result<Connection> {
    let db = Connection::open(c":memory:")?;
    db.add_finalizer(|| println!("finalizing the connection"))?;
    let mut create = prepare(&db, "create", c"CREATE TABLE files (path, body)")?;
    create.run()?;
    let mut insert = prepare(&db, "insert", c"INSERT INTO files VALUES (?, ?)")?;
    let read_size = AtomicForeignPtr::new(ForeignPtr::new(4096))?;

    thread::scope(|scope| -> Result<()> {
        let (sender, rows) = mpsc::sync_channel(WORKERS);
        for worker in 0..WORKERS {
            let (sender, read_size) = (sender.clone(), &read_size);
            scope.spawn(move || {
                for path in paths.iter().skip(worker).step_by(WORKERS) {
                    let read_size = *read_size.load();
                    match files::read_text(path, read_size, heap) {
                        Ok(Some(row)) => _ = sender.send(row),
                        Ok(None) => {}
                        Err(error) => eprintln!("skipping {path:?}: {error}"),
                    }
                }
            });
        }
        drop(sender);
        for (count, [path, body]) in rows.into_iter().enumerate() {
            insert.bind_blob(1, path)?;
            insert.bind_blob(2, body)?;
            insert.run()?;
            read_size.store(ForeignPtr::new(4096_usize << (count % 5)))?;
        }
        Ok(())
    })?;

    let sql = c"SELECT format('%,d text files, %,d bytes', count(*), sum(length(body))) FROM files
        UNION ALL SELECT * FROM (
            SELECT format('%,12d  %s', length(body), path) FROM files
            ORDER BY length(body) DESC, path LIMIT 5)";
    let mut select = prepare(&db, "select", sql)?;
    while select.step()? {
        let line = select.column_text(0)?.ok_or("a line is null")?;
        println!("{}", String::from_utf8_lossy(&line));
    }

    let mut backup = db.back_up_to(c":memory:")?;
    while backup.step(PAGES_PER_STEP)? {}
    let copy = backup.finish()?;
    assert_eq!(totals(&copy)?, totals(&db)?);

    // The statements close first, newest first, although their handles are still here.
    db.finalize()?;
    Ok(copy)
}

/// Prepares a statement that says when it is finalized.
fn prepare(db: &Connection, name: &'static str, sql: &CStr) -> Result<Statement> {
    let statement = db.prepare(sql)?;
    statement.add_finalizer(move || println!("finalizing the {name} statement"))?;
    Ok(statement)
}

/// The number of files in the index, and of their bytes.
fn totals(db: &Connection) -> sqlite::Result<(i64, i64)> {
    let mut select = db.prepare(c"SELECT count(*), sum(length(body)) FROM files")?;
    select.step()?;
    Ok((select.column_int(0)?, select.column_int(1)?))
}
