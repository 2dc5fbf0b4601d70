//! Threads, signals, heaps, objects, cells and arenas together, in seeded rounds.
//!
//! `TENURE_SOAK_SECONDS` makes the run last that long, and `TENURE_SOAK_SEED`
//! changes each thread's choices. The system still chooses how threads interleave.
//! `TENURE_SOAK_REST_MS` adds a sleep after each round, for a machine that is shared.

mod interrupts;
mod worker;

use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{env, thread};

use tenure::{
    AtomicForeignPtr, Checks, ForeignPtr, Growth, Heap, HeapBuilder, Queue, Reclaim, epoch, signal,
};

use crate::blocks::*;
use crate::process::{mapping_count, resident_bytes};
use crate::support::{PATIENCE, in_child, within};
use crate::tally::{Counted, assert_all_dropped};
use worker::{Item, Worker};

const WORKERS: u64 = 4;
const LEAST_ROUNDS: u64 = 4;

/// What the threads of one round share.
struct World {
    /// Any thread may replace one, which orphans the blocks that others hold.
    heaps: [Mutex<Heap>; 6],
    /// Items change threads through these.
    shelves: [Mutex<Option<Item>>; 64],
    cell: AtomicForeignPtr<Counted>,
    queue: Queue,
}

fn heap_of_kind(kind: usize) -> Heap {
    let new = Heap::builder();
    let builder: HeapBuilder = match kind {
        0 => new.checks(Checks::Off),
        1 => new.checks(Checks::Full),
        2 => new.reclaim(Reclaim::Epoch),
        3 => new.track(true).zeroed(true),
        4 => new.within(Heap::standard()).growth(Growth::By(256 * KIB)),
        _ => new.retain(true),
    };
    builder.build().unwrap()
}

/// Runs a round, and checks that it leaves nothing behind.
fn round(seed: u64) {
    let world = World {
        heaps: std::array::from_fn(|kind| Mutex::new(heap_of_kind(kind))),
        shelves: [const { Mutex::new(None) }; 64],
        cell: AtomicForeignPtr::new(ForeignPtr::new(Counted::new())).unwrap(),
        queue: Queue::new(),
    };
    thread::scope(|scope| {
        let world = &world;
        let start = |index| scope.spawn(move || Worker::new(world, seed * WORKERS + index).run());
        // Only a join waits for the thread to give its lanes up.
        for worker in (0..WORKERS).map(start).collect::<Vec<_>>() {
            worker.join().unwrap();
        }
    });
    let heaps = world
        .heaps
        .each_ref()
        .map(|heap| heap.lock().unwrap().clone());
    heaps.iter().for_each(|heap| heap.validate().unwrap());

    drop(world);
    // Each of the two can make work for the other.
    for _ in 0..3 {
        signal::run_deferred();
        epoch::barrier(PATIENCE).unwrap();
    }
    heaps.iter().for_each(assert_empty_and_valid);
    drop(heaps);
    assert_empty_and_valid(Heap::standard());
    assert_all_dropped();
}

/// A few rounds, for tests that change the system beneath them.
pub fn briefly() {
    (0..LEAST_ROUNDS).for_each(round);
}

/// What stays between rounds.
#[derive(Clone, Copy, Debug, Default)]
struct Footprint {
    heaps: usize,
    held_bytes: usize,
    resident_bytes: usize,
    mappings: usize,
}

impl Footprint {
    fn now() -> Self {
        let heaps = tenure::usage().heaps;
        Self {
            heaps: heaps.len(),
            held_bytes: heaps.iter().map(|heap| heap.stats.held_bytes).sum(),
            resident_bytes: resident_bytes(),
            mappings: mapping_count(),
        }
    }

    /// A leak moves the median. The peak only shows what lanes happened to have cached.
    fn median(of: &[Self]) -> Self {
        let middle = |field: fn(&Self) -> usize| {
            let mut values: Vec<_> = of.iter().map(field).collect();
            *values.select_nth_unstable(of.len() / 2).1
        };
        Self {
            heaps: middle(|each| each.heaps),
            held_bytes: middle(|each| each.held_bytes),
            resident_bytes: middle(|each| each.resident_bytes),
            mappings: middle(|each| each.mappings),
        }
    }
}

fn setting(name: &str) -> Option<u64> {
    let text = env::var(name).ok()?;
    let number = text.trim().parse();
    Some(number.unwrap_or_else(|_| panic!("{name} is {text:?}, which is not a whole number")))
}

fn soak(length: Duration) {
    let seed = setting("TENURE_SOAK_SEED").unwrap_or(1) as u32;
    let rest = setting("TENURE_SOAK_REST_MS").unwrap_or(0);
    let (start, mut footprints) = (Instant::now(), Vec::new());
    while footprints.len() < LEAST_ROUNDS as usize || start.elapsed() < length {
        let seed = u64::from(seed) << 24 | footprints.len() as u64;
        within(move || round(seed));
        footprints.push(Footprint::now());
        thread::sleep(Duration::from_millis(rest));
    }
    let (early, late) = footprints.split_at(footprints.len() / 2);
    let (early, late) = (Footprint::median(early), Footprint::median(late));
    println!(
        "seed {seed}: {} rounds, {} values, {} signals\nfirst half {early:?}\nsecond half {late:?}",
        footprints.len(),
        assert_all_dropped(),
        interrupts::handled(),
    );
    assert!(interrupts::handled() > 0);
    assert!(
        footprints.iter().all(|each| each.heaps == 2),
        "a heap outlived its round"
    );
    Heap::standard().trim();
    assert_eq!(Heap::standard().stats().held_bytes, 0);
    // A few rounds are too few to settle, and are what runs under checkers and emulators.
    if !length.is_zero() {
        assert!(late.held_bytes <= early.held_bytes + MIB);
        assert!(late.resident_bytes <= early.resident_bytes + 8 * MIB);
        assert!(late.mappings <= early.mappings + 16);
    }
}

#[test]
fn everything_works_together_in_flat_memory() {
    match setting("TENURE_SOAK_SECONDS") {
        // A child would be given up as hung. `.ci/evidence` runs this test alone.
        Some(seconds) => soak(Duration::from_secs(seconds)),
        None => in_child(|| soak(Duration::ZERO)),
    }
}
