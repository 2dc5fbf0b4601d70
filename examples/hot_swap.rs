//! Replaces a configuration while readers use it. Readers take no lock, and each old
//! configuration is finalized on the writer, once its last reader has left.

use std::error::Error;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use tenure::{AtomicForeignPtr, ForeignPtr, epoch};

struct Config {
    version: u32,
    backend: String,
}

fn load_config(version: u32) -> ForeignPtr<Config> {
    let backend = format!("backend-{version}");
    ForeignPtr::with_finalizer(Config { version, backend }, |old| {
        println!("closed {}", old.backend);
    })
}

/// Serves requests until told to stop, and returns the versions that it saw.
fn serve(config: &AtomicForeignPtr<Config>, stop: &AtomicBool) -> Vec<u32> {
    let mut versions = Vec::new();
    while !stop.load(Relaxed) {
        // One load for each request, so the whole request sees one configuration.
        let current = config.load();
        assert_eq!(current.backend, format!("backend-{}", current.version));
        if versions.last() != Some(&current.version) {
            versions.push(current.version);
        }
        // A loaded value holds back reclamation, so let go of it before waiting.
        drop(current);
        thread::sleep(Duration::from_millis(1));
    }
    versions
}

fn main() -> Result<(), Box<dyn Error>> {
    let config = AtomicForeignPtr::new(load_config(1))?;
    let stop = AtomicBool::new(false);

    thread::scope(|scope| {
        for reader in 1..=3 {
            let (config, stop) = (&config, &stop);
            scope.spawn(move || println!("reader {reader} saw {:?}", serve(config, stop)));
        }
        let reloads = (2..=5).try_for_each(|version| {
            thread::sleep(Duration::from_millis(20));
            println!("storing version {version}");
            config.store(load_config(version))
        });
        thread::sleep(Duration::from_millis(20));
        stop.store(true, Relaxed);
        reloads
    })?;

    // Nothing runs at exit, so wait for the last configuration to close.
    drop(config);
    epoch::barrier(Duration::from_secs(5))?;
    println!("still pending: {}", epoch::pending().count);
    Ok(())
}
