//! Seeded histories of many threads on nested heaps with small limits. Each refusal must be justified.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::{self, Sender};
use std::{iter, thread};

use fastrand::Rng;
use tenure::{AllocCause, Heap};

use crate::blocks::*;
use crate::support::within;

const THREADS: usize = 12;
/// Each is the size of a class, or of whole slices.
const CLASS_SIZES: [usize; 9] = [16, 48, 256, 640, KIB, 5 * KIB, SLICE, 40 * KIB, 5 * SLICE];

type Job = Box<dyn FnOnce() + Send>;

/// A thread that sleeps between jobs, and exits when this is dropped.
struct Worker(Sender<Job>);

impl Worker {
    fn new() -> Self {
        let (jobs, queue) = mpsc::channel::<Job>();
        thread::spawn(move || queue.into_iter().for_each(|job| job()));
        Self(jobs)
    }

    fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        let (send, result) = mpsc::channel();
        self.0
            .send(Box::new(move || send.send(job()).unwrap()))
            .unwrap();
        result.recv().unwrap()
    }
}

struct Tenant {
    heap: Heap,
    parent: Option<usize>,
    live: Vec<Block>,
}

fn tenants(random: &mut Rng) -> Vec<Tenant> {
    let mut tenants = Vec::<Tenant>::new();
    for index in 0..5 {
        let parent = (index > 0).then(|| random.usize(..index));
        let builder = match parent {
            None => Heap::builder().limit(random.usize(8..128) * SLICE),
            Some(parent) if random.bool() => Heap::builder().within(&tenants[parent].heap),
            Some(parent) => {
                (Heap::builder().within(&tenants[parent].heap)).limit(random.usize(1..48) * SLICE)
            }
        };
        let (heap, live) = (builder.build().unwrap(), Vec::new());
        tenants.push(Tenant { heap, parent, live });
    }
    tenants
}

/// A slice belongs to one page. So next to a live block, whatever fits in its slice is a block too.
fn assert_no_free_block(tenant: &Tenant, size: usize) {
    let of_class = tenant.live.iter().filter(|block| block.size() == size);
    let live = BTreeSet::from_iter(of_class.map(Block::addr));
    for &start in &live {
        for neighbour in [start - size, start + size] {
            let shares_the_slice =
                [neighbour, neighbour + size - 1].map(|end| end / SLICE) == [start / SLICE; 2];
            assert!(
                !shares_the_slice || live.contains(&neighbour),
                "a block of {size} was free"
            );
        }
    }
}

/// With every cache given back, some heap on the way out must still lack the room for a page.
fn assert_no_room(tenants: &[Tenant], index: usize, size: usize) {
    tenants.iter().rev().for_each(|tenant| tenant.heap.trim());
    let is_full = |index: usize| {
        let heap = &tenants[index].heap;
        heap.limit()
            .is_some_and(|limit| heap.stats().held_bytes + size.next_multiple_of(SLICE) > limit)
    };
    let mut lineage = iter::successors(Some(index), |&inner| tenants[inner].parent);
    assert!(lineage.any(is_full), "there was room for {size}");
}

/// Returns how many requests were refused.
fn run_history(seed: u64) -> usize {
    let mut random = Rng::with_seed(seed);
    let mut tenants = tenants(&mut random);
    let mut workers = BTreeMap::new();
    let mut refusals = 0;
    for _ in 0..250 {
        let (name, index) = (random.usize(..THREADS), random.usize(..tenants.len()));
        let worker: &Worker = workers.entry(name).or_insert_with(Worker::new);
        // Long bursts earn lanes and leases, and short ones use the shared pages.
        let count = 1 << random.usize(..8);
        match random.usize(..20) {
            0 => drop(workers.remove(&name)),
            1..10 => {
                let live = &mut tenants[index].live;
                random.shuffle(live);
                let freed = live.split_off(live.len().saturating_sub(2 * count));
                worker.run(move || drop(freed));
            }
            _ => {
                let (heap, size) = (
                    tenants[index].heap.clone(),
                    *random.choice(&CLASS_SIZES).unwrap(),
                );
                let (made, refusal) = worker.run(move || {
                    let mut made = Vec::new();
                    let all = (0..count).try_for_each(|_| {
                        Block::try_new(&heap, bytes(size)).map(|block| made.push(block))
                    });
                    (made, all.err())
                });
                tenants[index].live.extend(made);
                if let Some(error) = refusal {
                    assert_eq!(error.cause(), AllocCause::Limit);
                    assert_no_free_block(&tenants[index], size);
                    assert_no_room(&tenants, index, size);
                    refusals += 1;
                }
            }
        }
        let tenant = &tenants[index];
        assert_eq!(tenant.heap.stats().live_blocks, tenant.live.len());
    }
    for tenant in &mut tenants {
        tenant.heap.validate().unwrap();
        tenant.live.clear();
    }
    let root = &tenants[0].heap;
    drop(Block::new(root, root.limit().unwrap()));
    refusals
}

#[test]
fn a_request_is_refused_only_with_no_free_block_and_no_room_for_a_page() {
    within(|| {
        let checked = |seed| {
            println!("seed {seed}");
            run_history(seed)
        };
        assert!((0..24).map(checked).sum::<usize>() > 200);
    });
}
