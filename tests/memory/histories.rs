//! Seeded histories of many threads on nested heaps with small limits. Each refusal must be justified.

use std::alloc::Layout;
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

/// Each heap is within one of the `reach` heaps before it.
fn tenants(random: &mut Rng, count: usize, reach: usize) -> Vec<Tenant> {
    let mut tenants = Vec::<Tenant>::new();
    for index in 0..count {
        let parent = (index > 0).then(|| random.usize(index.saturating_sub(reach)..index));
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

fn lineage(tenants: &[Tenant], index: usize) -> impl Iterator<Item = &Heap> {
    iter::successors(Some(index), |&inner| tenants[inner].parent).map(|index| &tenants[index].heap)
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
    let is_full = |heap: &Heap| {
        heap.limit()
            .is_some_and(|limit| heap.stats().held_bytes + size.next_multiple_of(SLICE) > limit)
    };
    assert!(
        lineage(tenants, index).any(is_full),
        "there was room for {size}"
    );
}

/// Sets the limits around a tenant so that a request just fits beside the live blocks, and has
/// threads leave caches in that room. The request, for a new block or a longer one, must be served.
fn fill_exactly(random: &mut Rng, tenants: &[Tenant], index: usize, workers: &[&Worker]) {
    let heap = &tenants[index].heap;
    let limits = Vec::from_iter(tenants.iter().map(|tenant| tenant.heap.limit()));
    tenants
        .iter()
        .for_each(|tenant| tenant.heap.set_limit(None));
    let had = [0, 0, 0, 6, 60, 70][random.usize(..6)] * SLICE;
    let room = had + [1, 2, 9, 40, 256][random.usize(..5)] * SLICE;
    let size = room - random.usize(..2) * KIB;
    tenants[0].heap.trim();
    let exact =
        Vec::from_iter(lineage(tenants, index).map(|outer| outer.stats().held_bytes + room));
    // A block that has grown before may have headroom.
    let grown = (had > 0).then(|| {
        let mut block = Block::new(heap, had - SLICE);
        block.resize(bytes(had)).unwrap();
        block
    });
    for (outer, exact) in lineage(tenants, index).zip(exact) {
        outer.set_limit(match random.usize(..8) {
            0 => None,
            1 => Some(exact + SLICE),
            _ => Some(exact),
        });
    }
    for tenant in tenants {
        if random.usize(..8) == 0 {
            continue;
        }
        let (heap, size) = (tenant.heap.clone(), CLASS_SIZES[random.usize(..5)]);
        let churn = move || (0..80).for_each(|_| drop(Block::try_new(&heap, bytes(size))));
        random.choice(workers).unwrap().run(churn);
    }
    let served = match grown {
        Some(mut block) => block.resize(bytes(size)),
        None => {
            let layout = Layout::from_size_align(size, 1 << random.usize(..18)).unwrap();
            Block::try_new(heap, layout).map(drop)
        }
    };
    assert_eq!(served, Ok(()), "there was room to go from {had} to {size}");
    iter::zip(tenants, limits).for_each(|(tenant, limit)| tenant.heap.set_limit(limit));
}

/// Returns how many requests were refused.
fn run_history(seed: u64) -> usize {
    let mut random = Rng::with_seed(seed);
    let mut tenants = tenants(&mut random, 5, 5);
    let mut workers = BTreeMap::new();
    let mut refusals = 0;
    for _ in 0..250 {
        let (name, index) = (random.usize(..THREADS), random.usize(..tenants.len()));
        let worker: &Worker = workers.entry(name).or_insert_with(Worker::new);
        // Long bursts earn lanes and leases, and short ones use the shared pages.
        let count = 1 << random.usize(..8);
        match random.usize(..21) {
            0 => drop(workers.remove(&name)),
            1 => fill_exactly(
                &mut random,
                &tenants,
                index,
                &Vec::from_iter(workers.values()),
            ),
            2..11 => {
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

#[test]
fn a_request_that_fills_the_limits_of_many_levels_is_served() {
    within(|| {
        let workers = [(); 3].map(|()| Worker::new());
        for seed in 0..60 {
            println!("seed {seed}");
            let mut random = Rng::with_seed(seed);
            let (count, reach) = [(3, 2), (8, 3), (32, 1)][seed as usize % 3];
            let tenants = tenants(&mut random, count, reach);
            for _ in 0..4 {
                fill_exactly(&mut random, &tenants, count - 1, &workers.each_ref());
            }
        }
    });
}
