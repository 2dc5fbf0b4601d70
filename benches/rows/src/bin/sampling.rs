//! What sampling costs. Only this worker has the `profile` feature, so the other rows are without it.

#[allow(dead_code, reason = "one program is enough")]
#[path = "programs/work.rs"]
mod work;

use tenure::{Heap, Profile, Tenure};
use tenure_rows::{Contest, Request};

#[global_allocator]
static GLOBAL: Tenure = Tenure;

fn main() {
    let request = &Request::start();
    if request.row != "sampled-json" {
        request.refuse();
    }
    let sampled = Heap::builder().sample_every(Profile::DEFAULT_INTERVAL);
    let [sampled, plain] = [sampled, Heap::builder()].map(|builder| builder.build().unwrap());
    Contest::new(request)
        .with("tenure", |plan| sampled.enter(|| work::json(plan)))
        .with("not sampled", |plan| plain.enter(|| work::json(plan)))
        .run();
}
