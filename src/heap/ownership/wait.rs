//! How the calls that inspect or end a heap wait for other threads. No allocation or free does.

use core::time::Duration;

use super::thread::Thread;
use crate::heap::meta::activity::Activity;
use crate::os;
use crate::scope::Scope;
use crate::sync::relaxed::Flag;

const FIRST_PAUSE: Duration = Duration::from_micros(30);
const LONGEST_PAUSE: Duration = Duration::from_millis(1);

/// About half a second, for a wait that may be in vain.
const BRIEF_PAUSES: u32 = 500;

/// Once the work has had this many new causes during a wait, the heap is plainly in use, and no reading can be exact.
const MOST_CAUSES: u32 = 1024;

static IS_FORKED: Flag = Flag::zero();

os::at_load!(watch_for_forks);

extern "C" fn watch_for_forks() {
    extern "C" fn note() {
        IS_FORKED.set(true);
    }
    os::in_child_of_fork(note);
}

/// Sleeps between attempts, for as long as it takes.
///
/// It does not sleep in a scope or a model. Nor does it in a handler that has interrupted work
/// which others wait for, since two such handlers would wait for each other.
#[derive(Clone, Copy)]
pub(crate) struct Backoff {
    pauses_left: u32,
    pause: Duration,
    is_brief: bool,
}

impl Backoff {
    pub(crate) fn new() -> Self {
        let is_at_work = Thread::is_in_lane() || Activity::is_on_this_thread();
        let may_wait = Scope::current().is_normal() && !is_at_work && !cfg!(tenure_model);
        Self {
            pauses_left: if may_wait { BRIEF_PAUSES } else { 0 },
            pause: FIRST_PAUSE,
            // A thread that was at work at a `fork` never finishes in the child.
            is_brief: IS_FORKED.get(),
        }
    }

    /// For something that may never happen.
    pub(super) fn brief() -> Self {
        Self {
            is_brief: true,
            ..Self::new()
        }
    }

    /// Repeats `attempt` until it succeeds or this may wait no longer, and makes it at least once.
    pub(crate) fn retry<R>(&mut self, mut attempt: impl FnMut() -> Option<R>) -> Option<R> {
        loop {
            let result = attempt();
            if result.is_some() || self.pauses_left == 0 {
                return result;
            }
            os::sleep(self.pause);
            self.pause = LONGEST_PAUSE.min(2 * self.pause);
            self.pauses_left -= u32::from(self.is_brief);
        }
    }
}

/// Repeats `read` until no such work has overlapped it.
pub(crate) fn between<R>(activity: &Activity, mut read: impl FnMut() -> R) -> R {
    let (mut backoff, first) = (Backoff::new(), activity.causes());
    if backoff.pauses_left == 0 {
        return read();
    }
    let undisturbed = backoff.retry(|| {
        if activity.causes().wrapping_sub(first) > MOST_CAUSES {
            return Some(read());
        }
        let before = activity.progress();
        let result = (before.under_way == 0).then(&mut read)?;
        (activity.progress() == before).then_some(result)
    });
    undisturbed.unwrap_or_else(|| {
        activity.forget_under_way();
        read()
    })
}
