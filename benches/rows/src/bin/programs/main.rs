//! The rows in which ordinary code runs on the global allocator.

mod switch;
mod work;

use std::hint::black_box;

use tenure::Arena;
use tenure_rows::{Contest, Plan, Request, Sample};

use crate::switch::{Switch, on_tenure};

#[global_allocator]
static GLOBAL: Switch = Switch;

fn main() {
    let request = &Request::start();
    let contest = Contest::new(request);
    let program: fn(Plan) -> Sample = match request.row.as_str() {
        "program-json" => work::json,
        "program-regex" => work::regex,
        "program-btree" => work::btree,
        "arena-frame" => {
            let contest = contest.with("tenure", |plan| on_tenure(plan, frames_in_arena));
            return contest.with("mimalloc", frames).run();
        }
        _ => request.refuse(),
    };
    let contest = contest.with("tenure", |plan| on_tenure(plan, program));
    contest.with("mimalloc", program).run();
}

fn frames(plan: Plan) -> Sample {
    plan.run(|clock, _| clock.repeat(1, || _ = black_box(work::frame())))
}

fn frames_in_arena(plan: Plan) -> Sample {
    plan.run(|clock, _| {
        let mut arena = Arena::new();
        clock.repeat(1, || {
            black_box(arena.eval(work::frame));
            arena.reset();
        });
    })
}
