//! `Arena` against bumpalo, and against itself.

use std::hint::black_box;
use std::time::{Duration, Instant};

use bumpalo::Bump;
use tenure::Arena;
use tenure_rows::{Contest, Plan, Request, Sample};

#[inline(never)]
fn fill_bump(bump: &Bump, count: usize) {
    (0..count).for_each(|n| _ = black_box(bump.alloc([n, n])));
}

#[inline(never)]
fn fill(arena: &Arena, count: usize) {
    (0..count).for_each(|n| _ = black_box(arena.alloc([n, n])));
}

fn fill_and_reset(plan: Plan, count: usize) -> Sample {
    plan.run(|clock, _| {
        let mut arena = Arena::new();
        clock.repeat(count, || {
            fill(&arena, count);
            arena.reset();
        });
    })
}

pub fn alloc(request: &Request) {
    let count = 10_000 * request.scale;
    let theirs = |plan: Plan| {
        plan.run(|clock, _| {
            let mut bump = Bump::new();
            clock.repeat(count, || {
                fill_bump(&bump, count);
                bump.reset();
            });
        })
    };
    Contest::new(request)
        .with("tenure", |plan| fill_and_reset(plan, count))
        .with("bumpalo", theirs)
        .run();
}

pub fn reset_against_new(request: &Request) {
    let count = 1000 * request.scale;
    let anew = |plan: Plan| plan.run(|clock, _| clock.repeat(count, || fill(&Arena::new(), count)));
    Contest::new(request)
        .with("tenure", |plan| fill_and_reset(plan, count))
        .with("a new arena", anew)
        .run();
}

/// Times `reset` alone, after 1 MiB was allocated in values of `SIZE` bytes.
fn resets<const SIZE: usize>(plan: Plan) -> Sample {
    let mut arena = Arena::new();
    let mut frame = || {
        (0..(1 << 20) / SIZE).for_each(|_| _ = black_box(arena.alloc([1_u8; SIZE])));
        let start = Instant::now();
        arena.reset();
        start.elapsed()
    };
    frame();
    let start = Instant::now();
    let resetting: Duration = (0..plan.passes).map(|_| frame()).sum();
    Sample {
        value: resetting.as_nanos() as f64 / plan.passes as f64,
        elapsed: start.elapsed(),
    }
}

pub fn reset_by_blocks(request: &Request) {
    Contest::new(request)
        .with("tenure", resets::<16>)
        .with("a tenth of the values", resets::<160>)
        .run();
}
