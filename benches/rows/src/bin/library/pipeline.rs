//! A reader that is held back by its workers' memory: by a heap's limit, or by a semaphore.

use std::hint::black_box;
use std::sync::Arc;

use bytes::Bytes;
use tenure::Heap;
use tenure_rows::{Contest, Plan, Request, Sample};
use tokio::io::{self, AsyncReadExt};
use tokio::runtime::Runtime;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const LIMIT: usize = 64 << 20;
/// A pass is long enough for the reader to spend most of it at the limit.
const PASS: usize = 8 * LIMIT;
const WORKERS: usize = 4;

async fn read_with_heap(heap: &Heap, size: usize) -> Bytes {
    let mut chunk = heap.room(size).await.unwrap();
    io::repeat(3).read_buf(&mut chunk).await.unwrap();
    chunk.into()
}

/// Keeps its permit until the last slice has gone.
struct Permitted {
    chunk: Vec<u8>,
    _permit: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Permitted {
    fn as_ref(&self) -> &[u8] {
        &self.chunk
    }
}

async fn read_with_semaphore(room: &Arc<Semaphore>, size: usize) -> Bytes {
    let permit = Arc::clone(room).acquire_many_owned(size as u32);
    let _permit = permit.await.unwrap();
    let mut chunk = Vec::with_capacity(size);
    io::repeat(3).read_buf(&mut chunk).await.unwrap();
    Bytes::from_owner(Permitted { chunk, _permit })
}

async fn add_up(mut slices: UnboundedReceiver<Bytes>) {
    while let Some(slice) = slices.recv().await {
        black_box(slice.iter().map(|&byte| u64::from(byte)).sum::<u64>());
    }
}

/// As in the example, the reader has a thread to itself, so only the limit holds it back.
fn measure<F: Future<Output = Bytes>>(
    plan: Plan,
    runtime: &Runtime,
    size: usize,
    read: impl Fn() -> F + Copy + Sync,
) -> Sample {
    let pass = move || async move {
        let (senders, receivers): (Vec<_>, Vec<_>) =
            (0..WORKERS).map(|_| unbounded_channel()).unzip();
        let workers = Vec::from_iter(receivers.into_iter().map(add_up).map(tokio::spawn));
        for _ in 0..PASS / size {
            let mut rest = read().await;
            (senders.iter()).for_each(|worker| worker.send(rest.split_to(size / WORKERS)).unwrap());
        }
        drop(senders);
        for worker in workers {
            worker.await.unwrap();
        }
    };
    plan.run(|clock, _| clock.repeat(PASS / size, || runtime.block_on(pass())))
}

pub fn of_chunks<const SIZE: usize>(request: &Request) {
    let runtime = &Runtime::new().unwrap();
    let heap = &*Box::leak(Box::new(Heap::builder().limit(LIMIT).build().unwrap()));
    let room = &*Box::leak(Box::new(Arc::new(Semaphore::new(LIMIT))));
    Contest::new(request)
        .with("tenure", |plan| {
            measure(plan, runtime, SIZE, move || read_with_heap(heap, SIZE))
        })
        .with("a semaphore", |plan| {
            measure(plan, runtime, SIZE, move || read_with_semaphore(room, SIZE))
        })
        .run();
}
