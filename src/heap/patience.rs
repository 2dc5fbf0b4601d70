//! The bounded wait of the calls that inspect or end a heap. No allocation or free uses it.

use core::time::Duration;

use crate::os;
use crate::scope::Scope;

const FIRST_PAUSE: Duration = Duration::from_micros(30);
const LONGEST_PAUSE: Duration = Duration::from_millis(1);

/// Allows about half a second of sleep in normal code, and none in a scope or a model.
pub(super) struct Patience {
    pauses_left: u32,
    pause: Duration,
}

impl Patience {
    pub(super) fn new() -> Self {
        let may_wait = Scope::current().is_normal() && !cfg!(tenure_model);
        Self {
            pauses_left: if may_wait { 500 } else { 0 },
            pause: FIRST_PAUSE,
        }
    }

    pub(super) fn is_spent(&self) -> bool {
        self.pauses_left == 0
    }

    /// Repeats `attempt` until it succeeds or this is spent, and makes it at least once.
    pub(super) fn retry<R>(&mut self, mut attempt: impl FnMut() -> Option<R>) -> Option<R> {
        loop {
            let result = attempt();
            if result.is_some() || self.is_spent() {
                return result;
            }
            os::sleep(self.pause);
            self.pause = LONGEST_PAUSE.min(2 * self.pause);
            self.pauses_left -= 1;
        }
    }
}
