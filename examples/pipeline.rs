//! A fast reader feeds slow workers, with no copy, through a heap of 64 MiB.
//!
//! The channels have no bound. The heap's limit alone slows the reader down.
//!
//!     cargo run --release --features bytes --example pipeline

use std::error::Error;
use std::time::Instant;

use bytes::Bytes;
use tenure::Heap;
use tokio::io::{self, AsyncRead, AsyncReadExt};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

const LIMIT: usize = 64 << 20;
const CHUNK: usize = 64 << 10;
const TOTAL: u64 = 10 << 30;
const WORKERS: usize = 4;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Gives each worker a slice of every chunk. A chunk counts until the slowest has dropped its slice.
async fn read(
    mut source: impl AsyncRead + Unpin,
    heap: &Heap,
    workers: Vec<UnboundedSender<Bytes>>,
) -> Result<()> {
    loop {
        let mut chunk = heap.room(CHUNK).await?;
        if source.read_buf(&mut chunk).await? == 0 {
            return Ok(());
        }
        let mut rest = Bytes::from(chunk);
        for (index, worker) in workers.iter().enumerate() {
            worker.send(rest.split_to(rest.len() / (workers.len() - index)))?;
        }
    }
}

async fn add_up(mut slices: UnboundedReceiver<Bytes>) -> u64 {
    let mut sum = 0;
    while let Some(slice) = slices.recv().await {
        sum += slice.iter().map(|&byte| u64::from(byte)).sum::<u64>();
    }
    sum
}

#[tokio::main]
async fn main() -> Result<()> {
    let (heap, start) = (Heap::builder().limit(LIMIT).build()?, Instant::now());
    let (senders, receivers): (Vec<_>, Vec<_>) = (0..WORKERS).map(|_| unbounded_channel()).unzip();
    let workers = Vec::from_iter(receivers.into_iter().map(add_up).map(tokio::spawn));
    read(io::repeat(3).take(TOTAL), &heap, senders).await?;
    let mut sum = 0;
    for worker in workers {
        sum += worker.await?;
    }

    let stats = heap.stats();
    assert_eq!(
        (sum, stats.failed_allocs, stats.live_blocks),
        (3 * TOTAL, 0, 0)
    );
    println!("moved {} GiB in {:.1?}", TOTAL >> 30, start.elapsed());
    println!(
        "the heap held at most {} MiB, and no allocation failed",
        stats.peak_held_bytes >> 20
    );
    if cfg!(target_os = "linux") {
        let share = peak_resident_bytes()? as f64 / LIMIT as f64;
        println!("the process's peak resident memory was {share:.2} times the limit");
        assert!(share < 1.15);
    }
    Ok(())
}

fn peak_resident_bytes() -> Result<usize> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let mut words = status
        .split_whitespace()
        .skip_while(|&word| word != "VmHWM:");
    Ok(words.nth(1).ok_or("no VmHWM")?.parse::<usize>()? << 10)
}
