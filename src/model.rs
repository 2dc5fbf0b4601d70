//! [`model`]: loom, with the epochs drained and leaks caught.

use std::any::Any;
use std::time::Duration;
use std::{env, panic};

use crate::heap::ledger;
use crate::{epoch, signal};

/// One store is dozens of atomic operations, so an unbounded search of even two threads is too long.
const PREEMPTIONS: usize = 3;
/// loom's own limit of 1,000 is less than a barrier may need.
const BRANCHES: usize = 100_000;

/// Runs `body` under loom, once for each way in which its threads may interleave.
///
/// It is there only with the `loom` feature and `--cfg loom`. After each execution it drains
/// the epochs, runs what handlers deferred, and checks that nothing is left. `body` must join
/// the threads that it starts.
///
/// The search is bounded at three preemptions, unless `LOOM_MAX_PREEMPTIONS` says otherwise.
///
/// # Panics
///
/// Panics if any execution does, or if it leaks a block or an object, frees one twice, finalizes
/// one twice, or leaves a thread pinned while something is retired.
pub fn model(body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(PREEMPTIONS);
    if env::var_os("LOOM_MAX_BRANCHES").is_none() {
        builder.max_branches = BRANCHES;
    }
    let execution = move || {
        ledger::open();
        epoch::prepare_model();
        body();
        crate::backpressure::join_server();
        drain();
        if let Some(leaks) = ledger::leaks() {
            panic!("tenure: the model leaked {leaks}");
        }
    };
    let search = panic::AssertUnwindSafe(|| builder.check(execution));
    match panic::catch_unwind(search) {
        Ok(()) => {}
        Err(cause) if is_wild_index(&*cause) => panic!(
            "tenure: an index was wildly out of bounds, which suggests a use after free: \
             loom's atomics and cells are indexes, and a freed block is overwritten"
        ),
        Err(cause) => panic::resume_unwind(cause),
    }
}

fn drain() {
    loop {
        crate::object::own::catch_up();
        if let Err(stalled) = epoch::barrier(Duration::MAX) {
            panic!("tenure: the model ended with a thread still pinned or finalizing: {stalled}");
        }
        if signal::run_deferred() == 0 {
            return;
        }
    }
}

/// Whether a panic came from an index too large to be a slip in arithmetic.
fn is_wild_index(cause: &(dyn Any + Send)) -> bool {
    (cause.downcast_ref::<String>())
        .and_then(|message| message.split_once("but the index is "))
        .and_then(|(_, index)| index.parse::<usize>().ok())
        .is_some_and(|index| index.min(index.wrapping_neg()) > u32::MAX as usize)
}
