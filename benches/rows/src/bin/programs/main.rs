//! The rows in which ordinary code runs on the global allocator.

mod switch;
mod work;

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
        _ => request.refuse(),
    };
    let contest = contest.with("tenure", |plan| on_tenure(plan, program));
    contest.with("mimalloc", program).run();
}
