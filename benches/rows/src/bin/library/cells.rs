//! `AtomicForeignPtr` against arc-swap, and pinning against crossbeam-epoch.
//! All of a round's threads share one cell.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use arc_swap::ArcSwap;
use tenure::{AtomicForeignPtr, ForeignPtr};
use tenure_rows::{Contest, Plan, Request, Sample};

/// On cache lines of its own, so that only the contender's own traffic is measured.
#[repr(align(128))]
struct Apart<T>(T);

fn cells() -> (Apart<AtomicForeignPtr<u64>>, Apart<ArcSwap<u64>>) {
    let ours = AtomicForeignPtr::new(ForeignPtr::new(7)).unwrap();
    (Apart(ours), Apart(ArcSwap::from_pointee(7)))
}

fn calls<R>(plan: Plan, call: impl Fn() -> R + Sync) -> Sample {
    plan.each(|| (), |()| drop(black_box(call())))
}

/// Runs `work` while another thread calls `read` without a pause.
pub fn beside_reader<R>(read: impl Fn() + Sync, work: impl FnOnce() -> R) -> R {
    let (started, done) = (AtomicBool::new(false), Apart(AtomicBool::new(false)));
    thread::scope(|scope| {
        scope.spawn(|| {
            started.store(true, Relaxed);
            while !done.0.load(Relaxed) {
                read();
            }
        });
        while !started.load(Relaxed) {
            thread::yield_now();
        }
        let result = work();
        done.0.store(true, Relaxed);
        result
    })
}

pub fn load(request: &Request) {
    let (Apart(ours), Apart(theirs)) = &cells();
    Contest::new(request)
        .with("tenure", |plan| calls(plan, || *ours.load()))
        .with("arc-swap", |plan| calls(plan, || **theirs.load()))
        .run();
}

pub fn load_full(request: &Request) {
    let (Apart(ours), Apart(theirs)) = &cells();
    Contest::new(request)
        .with("tenure", |plan| calls(plan, || *ours.load_full()))
        .with("arc-swap", |plan| calls(plan, || *theirs.load_full()))
        .run();
}

fn store_ours(plan: Plan, cell: &AtomicForeignPtr<u64>) -> Sample {
    calls(plan, || assert!(cell.store(ForeignPtr::new(7)).is_ok()))
}

fn store_theirs(plan: Plan, cell: &ArcSwap<u64>) -> Sample {
    calls(plan, || cell.store(Arc::new(7)))
}

pub fn store(request: &Request) {
    let (Apart(ours), Apart(theirs)) = &cells();
    Contest::new(request)
        .with("tenure", |plan| store_ours(plan, ours))
        .with("arc-swap", |plan| store_theirs(plan, theirs))
        .run();
}

pub fn store_beside_reader(request: &Request) {
    let (Apart(ours), Apart(theirs)) = &cells();
    let read_ours = || _ = black_box(*ours.load());
    let read_theirs = || _ = black_box(**theirs.load());
    Contest::new(request)
        .with("tenure", |plan| {
            beside_reader(read_ours, || store_ours(plan, ours))
        })
        .with("arc-swap", |plan| {
            beside_reader(read_theirs, || store_theirs(plan, theirs))
        })
        .run();
}

pub fn pin(request: &Request) {
    let collector = seize::Collector::new();
    Contest::new(request)
        .with("tenure", |plan| calls(plan, tenure::epoch::pin))
        .with("crossbeam-epoch", |plan| calls(plan, crossbeam_epoch::pin))
        .with_extra("seize", |plan| calls(plan, || collector.enter()))
        .run();
}
