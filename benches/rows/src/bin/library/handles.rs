//! `ForeignPtr` against `Arc`. Each thread has objects of its own.

use std::hint::black_box;
use std::iter;
use std::sync::{Arc, Mutex};

use tenure::ForeignPtr;
use tenure_rows::{Contest, Plan, Request, Sample};

/// Makes a handle and drops it.
fn make<H>(plan: Plan, new: impl Fn(u64) -> H + Sync) -> Sample {
    plan.each(|| black_box(7), |value| drop(black_box(new(*value))))
}

pub fn new(request: &Request) {
    Contest::new(request)
        .with("tenure", |plan| make(plan, ForeignPtr::new))
        .with("Arc", |plan| make(plan, Arc::new))
        .run();
}

fn close(resource: u64) {
    black_box(resource);
}

/// What it takes to give an `Arc` finalizers that any holder can add to.
struct Finalized {
    _resource: u64,
    finalizers: Mutex<Vec<Box<dyn FnOnce() + Send>>>,
}

impl Drop for Finalized {
    fn drop(&mut self) {
        let finalizers = self.finalizers.get_mut().unwrap();
        while let Some(finalizer) = finalizers.pop() {
            finalizer();
        }
    }
}

pub fn with_finalizer(request: &Request) {
    let ours = |resource| ForeignPtr::with_finalizer(resource, close);
    let theirs = |resource| {
        Arc::new(Finalized {
            _resource: resource,
            finalizers: Mutex::new(vec![Box::new(move || close(resource))]),
        })
    };
    Contest::new(request)
        .with("tenure", |plan| make(plan, ours))
        .with("Arc with a list", |plan| make(plan, theirs))
        .run();
}

fn clones<H: Clone>(plan: Plan, new: impl Fn(u64) -> H + Sync) -> Sample {
    plan.each(|| black_box(new(7)), |h| drop(black_box(h.clone())))
}

pub fn clone(request: &Request) {
    Contest::new(request)
        .with("tenure", |plan| clones(plan, ForeignPtr::new))
        .with("Arc", |plan| clones(plan, Arc::new))
        .run();
}

pub fn get(request: &Request) {
    let handle = || black_box(ForeignPtr::new(7_u64));
    Contest::new(request)
        .with("tenure", |plan| {
            plan.each(handle, |handle| drop(black_box(handle.get().unwrap())))
        })
        .with("Arc", |plan| clones(plan, Arc::new))
        .run();
}

pub fn batch(request: &Request) {
    fn round<H>(plan: Plan, count: usize, new: impl Fn(u64) -> H + Sync) -> Sample {
        plan.run(|clock, _| {
            let mut handles = Vec::with_capacity(count);
            clock.repeat(count, || {
                handles.extend(iter::repeat_n(7, count).map(&new));
                black_box(&mut handles).clear();
            });
        })
    }
    let count = 10_000 * request.scale;
    Contest::new(request)
        .with("tenure", |plan| round(plan, count, ForeignPtr::new))
        .with("Arc", |plan| round(plan, count, Arc::new))
        .run();
}
