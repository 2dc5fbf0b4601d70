//! The allocation patterns. An operation is one allocation with its free, or one `realloc`.

use std::hint::black_box;
use std::ops::RangeInclusive;
use std::sync::Mutex;
use std::{array, iter, thread};

use fastrand::Rng;
use rtrb::{Consumer, Producer, RingBuffer};
use tenure_rows::{Clock, Plan, Sample};

use crate::allocator::Allocator;
use crate::block::Block;

pub const SMALL: RangeInclusive<usize> = 16..=512;
const MEDIUM: RangeInclusive<usize> = 16..=1024;
const LARGE: RangeInclusive<usize> = 32 << 10..=1 << 20;

#[derive(Clone, Copy)]
pub enum Workload {
    Pair,
    Batch,
    Churn,
    HandOff,
    Large,
    Server,
    Realloc,
}

impl Workload {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "pair" => Self::Pair,
            "batch" => Self::Batch,
            "churn" => Self::Churn,
            "hand-off" => Self::HandOff,
            "large" => Self::Large,
            "server" => Self::Server,
            "realloc" => Self::Realloc,
            _ => return None,
        })
    }

    pub fn run<A: Allocator>(self, allocator: &A, plan: Plan, scale: usize) -> Sample {
        let work: fn(&A, &Clock, Rng, usize) = match self {
            Self::HandOff => return hand_off(allocator, plan, scale),
            Self::Pair => pair,
            Self::Batch => batch,
            Self::Churn => churn,
            Self::Large => large,
            Self::Server => server,
            Self::Realloc => realloc,
        };
        plan.run(|clock, thread| {
            allocator.enter(&mut || work(allocator, clock, Rng::with_seed(thread as u64), scale));
        })
    }
}

pub fn sizes(random: &mut Rng, range: RangeInclusive<usize>, count: usize) -> Vec<usize> {
    (0..count).map(|_| random.usize(range.clone())).collect()
}

fn pair<A: Allocator>(allocator: &A, clock: &Clock, _: Rng, _: usize) {
    const PAIRS: usize = 1000;
    clock.repeat(PAIRS, || {
        for _ in 0..PAIRS {
            Block::new(allocator, 64).free(allocator);
        }
    });
}

fn batch<A: Allocator>(allocator: &A, clock: &Clock, mut random: Rng, scale: usize) {
    let sizes = sizes(&mut random, SMALL, 10_000 * scale);
    let mut blocks = Vec::with_capacity(sizes.len());
    clock.repeat(sizes.len(), || {
        blocks.extend(sizes.iter().map(|&size| Block::new(allocator, size)));
        blocks.drain(..).for_each(|block| block.free(allocator));
    });
}

/// Live blocks, of which a random one is replaced at a time.
struct Table<A> {
    blocks: Vec<Option<Block<A>>>,
    random: Rng,
}

impl<A: Allocator> Table<A> {
    fn new(count: usize, mut random: Rng, make: impl Fn(u32) -> Block<A>) -> Self {
        let blocks = (0..count).map(|_| Some(make(random.u32(..)))).collect();
        Self { blocks, random }
    }

    /// Frees a block and calls `make` with random bits for the next, `count` times.
    #[inline(always)]
    fn replace(&mut self, allocator: &A, count: usize, make: impl Fn(u32) -> Block<A>) {
        let mut random = self.random.clone();
        let blocks = self.blocks.as_mut_slice();
        for _ in 0..count {
            // One draw gives both the place and the size, to keep the harness's share small.
            let bits = random.u64(..);
            let place = &mut blocks[below(blocks.len(), (bits >> 32) as u32)];
            place.take().unwrap().free(allocator);
            *place = Some(make(bits as u32));
        }
        self.random = random;
    }

    fn free(self, allocator: &A) {
        for block in self.blocks.into_iter().flatten() {
            block.free(allocator);
        }
    }
}

#[inline(always)]
fn below(limit: usize, bits: u32) -> usize {
    ((limit as u64 * u64::from(bits)) >> 32) as usize
}

#[inline(always)]
fn within(range: RangeInclusive<usize>, bits: u32) -> usize {
    range.start() + below(range.end() - range.start() + 1, bits)
}

fn churn<A: Allocator>(allocator: &A, clock: &Clock, random: Rng, scale: usize) {
    const REPLACED: usize = 10_000;
    let make = |bits| Block::new(allocator, within(MEDIUM, bits));
    let mut table = Table::new(10_000 * scale, random, make);
    clock.repeat(REPLACED, || table.replace(allocator, REPLACED, make));
    table.free(allocator);
}

fn large<A: Allocator>(allocator: &A, clock: &Clock, random: Rng, scale: usize) {
    const REPLACED: usize = 32;
    let make = |bits| Block::new(allocator, within(LARGE, bits)).touched();
    let mut table = Table::new(8 * scale, random, make);
    clock.repeat(REPLACED, || table.replace(allocator, REPLACED, make));
    table.free(allocator);
}

/// Each pass is a new thread, which inherits the blocks of the one before it.
fn server<A: Allocator>(allocator: &A, clock: &Clock, random: Rng, scale: usize) {
    let replaced = 10_000 * scale;
    let make = |bits| Block::new(allocator, within(MEDIUM, bits));
    let mut table = Table::new(2000 * scale, random, make);
    clock.repeat(replaced, || {
        thread::scope(|scope| {
            let serve = || allocator.enter(&mut || table.replace(allocator, replaced, make));
            scope.spawn(serve).join().unwrap();
        });
    });
    table.free(allocator);
}

/// Buffers take turns to grow by a quarter, so that none is simply last in memory.
fn realloc<A: Allocator>(allocator: &A, clock: &Clock, _: Rng, scale: usize) {
    let steps: Vec<usize> = iter::successors(Some(20), |size| Some(size + size / 4))
        .take_while(|&size| size <= 256 << 10)
        .collect();
    let count = 16 * scale;
    let mut buffers = Vec::with_capacity(count);
    clock.repeat(count * steps.len(), || {
        buffers.extend((0..count).map(|_| Block::new(allocator, 16)));
        for &size in &steps {
            buffers.iter_mut().for_each(|b| b.grow(allocator, size));
        }
        buffers.drain(..).for_each(|buffer| buffer.free(allocator));
    });
}

/// Blocks travel in parcels, so that the queue is a small part of the cost.
const PARCEL: usize = 64;
const PARCELS_PER_PASS: usize = 64;
type Parcel<A> = [Block<A>; PARCEL];

enum End<A> {
    Sending(Producer<Parcel<A>>),
    Receiving(Consumer<Parcel<A>>),
}

/// Each planned thread allocates, and has a thread of its own that frees.
fn hand_off<A: Allocator>(allocator: &A, plan: Plan, scale: usize) -> Sample {
    let ends: Vec<_> = (0..plan.threads)
        .map(|_| RingBuffer::new(16 * scale))
        .flat_map(|(tx, rx)| [End::Sending(tx), End::Receiving(rx)].map(Mutex::new))
        .collect();
    let threads = ends.len();
    Plan { threads, ..plan }.run(|clock, thread| {
        allocator.enter(&mut || match &mut *ends[thread].lock().unwrap() {
            End::Sending(queue) => send(allocator, clock, queue, thread),
            End::Receiving(queue) => receive(allocator, clock, queue),
        });
    })
}

fn send<A: Allocator>(allocator: &A, clock: &Clock, queue: &mut Producer<Parcel<A>>, seed: usize) {
    let mut random = Rng::with_seed(seed as u64);
    let sizes = sizes(&mut random, SMALL, PARCEL * PARCELS_PER_PASS);
    clock.repeat(sizes.len(), || {
        for sizes in sizes.chunks_exact(PARCEL) {
            let parcel = array::from_fn(|index| Block::new(allocator, sizes[index]));
            while queue.is_full() {
                thread::yield_now();
            }
            assert!(queue.push(parcel).is_ok());
        }
    });
}

fn receive<A: Allocator>(allocator: &A, clock: &Clock, queue: &mut Consumer<Parcel<A>>) {
    // The sender counts the operations.
    clock.repeat(0, || {
        for _ in 0..PARCELS_PER_PASS {
            while queue.is_empty() {
                thread::yield_now();
            }
            for block in queue.pop().unwrap() {
                black_box(block.first_byte());
                block.free(allocator);
            }
        }
    });
}
