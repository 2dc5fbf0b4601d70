//! Waiting for reclamation, and saying why it has not happened.

use core::fmt;
use core::time::Duration;
use std::error::Error;
use std::time::Instant;

use super::reclaimer::{self, Progress, Sweep};
use super::{Pending, guard, pace, pending};
use crate::os::{self, coarse_millis, scope::Scope};

/// [`barrier`] gave up. Nothing is lost: what is waiting stays retired.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stalled {
    /// What was in the way.
    pub cause: StallCause,
    /// How much is waiting.
    pub pending: Pending,
    /// How long the oldest of it is known to have waited. Zero if the call could not wait.
    pub waited: Duration,
}

/// Why [`barrier`] gave up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StallCause {
    /// Another thread stayed pinned, or finalizers kept running, until the time-out.
    TimedOut,
    /// The caller holds a [`Guard`](super::Guard), so it would wait for itself.
    Pinned,
    /// The caller is a finalizer that reclamation started, so it would wait for itself.
    InFinalizer,
    /// The caller is in a signal or real-time scope, where nothing may wait.
    InScope,
}

impl fmt::Display for Stalled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Pending { count, bytes } = self.pending;
        write!(
            f,
            "reclamation is stalled with {count} retired ({bytes} bytes): "
        )?;
        match self.cause {
            StallCause::TimedOut => write!(
                f,
                "a pinned thread or a finalizer has held it back for {:.1?}",
                self.waited
            ),
            StallCause::Pinned => f.write_str("the calling thread is pinned"),
            StallCause::InFinalizer => f.write_str("a finalizer cannot wait for its own batch"),
            StallCause::InScope => f.write_str("a signal or real-time scope cannot wait"),
        }
    }
}

impl Error for Stalled {}

/// Why the calling thread may not reclaim, if it may not.
fn obstacle() -> Option<StallCause> {
    if !Scope::current().is_normal() {
        Some(StallCause::InScope)
    } else if reclaimer::is_releasing() {
        Some(StallCause::InFinalizer)
    } else {
        guard::is_pinned().then_some(StallCause::Pinned)
    }
}

/// Reclaims what no reader holds back, without waiting. Finalizers may run on this thread.
///
/// Writers do this by themselves now and then. Call it after a burst of stores, and from time
/// to time when you `free` on a `Reclaim::Epoch` heap, since freeing never reclaims.
///
/// A pinned caller reclaims when it unpins instead. The call does nothing while another thread
/// is at the same step, or in a finalizer that reclamation started.
///
/// # Signal safety
///
/// It does nothing inside `signal::scope` or `realtime::scope`.
pub fn collect() {
    match obstacle() {
        Some(StallCause::Pinned) => guard::reclaim_after_unpinning(),
        Some(_) => {}
        None => {
            // Finalizing an object on an epoch heap retires its memory, for a second sweep.
            let is_held = matches!(Sweep::default().advance(), Progress::Held(_));
            if !is_held && pending().count > 0 {
                Sweep::default().advance();
            }
        }
    }
}

/// Waits until all that any thread retired before the call has been reclaimed.
///
/// That includes what sleeping and exited threads retired, and what the finalizers retire in
/// turn. They may run on this thread. An object with a queue is only posted to it, and one with
/// other handles lives on.
///
/// ```
/// use std::time::Duration;
/// use tenure::{AtomicForeignPtr, ForeignPtr, epoch};
///
/// let (closed, log) = std::sync::mpsc::channel();
/// let file = ForeignPtr::with_finalizer(7, move |fd| closed.send(fd).unwrap());
/// drop(AtomicForeignPtr::new(file)?);
///
/// epoch::barrier(Duration::from_secs(10))?;
/// assert_eq!(log.try_recv(), Ok(7));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
///
/// Fails after `timeout` if a thread stays pinned; a zero `timeout` makes one attempt. Fails at
/// once if something is pending and the caller would wait for itself: see [`StallCause`].
///
/// # Signal safety
///
/// Inside `signal::scope` or `realtime::scope` it fails at once.
pub fn barrier(timeout: Duration) -> Result<(), Stalled> {
    let stalled = |cause, waited| Stalled {
        cause,
        pending: pending(),
        waited,
    };
    match obstacle() {
        Some(StallCause::Pinned) if pending().count == 0 => return Ok(()),
        Some(cause) => return Err(stalled(cause, Duration::ZERO)),
        None => {}
    }
    pace::cool_down();
    let mut patience = Patience::new(timeout);
    (patience.finish_sweep())
        // Finalizing an object on an epoch heap retires its memory, for a second sweep.
        .and_then(|()| patience.finish_sweep())
        .map_err(|waited| stalled(StallCause::TimedOut, waited))
}

/// A barrier's time-out, and its pauses between attempts.
struct Patience {
    began_at: Instant,
    timeout: Duration,
    attempts: u32,
}

impl Patience {
    /// Readers mostly leave within microseconds, so the first pauses only yield.
    /// A model has no time, and gives up after these.
    const YIELDS: u32 = 32;
    const NAP: Duration = Duration::from_micros(200);

    fn new(timeout: Duration) -> Self {
        Self {
            began_at: Instant::now(),
            timeout,
            attempts: 0,
        }
    }

    /// Fails with the time for which reclamation has been held back.
    fn finish_sweep(&mut self) -> Result<(), Duration> {
        let (mut sweep, mut held_since) = (Sweep::default(), None);
        loop {
            let progress = sweep.advance();
            match progress {
                Progress::Done => return Ok(()),
                Progress::Moving => held_since = None,
                Progress::Held(since) => held_since = since.or(held_since),
            }
            self.attempts = self.attempts.saturating_add(1);
            if self.has_run_out() {
                let held_for = held_since.map_or(0, |since| coarse_millis() - since);
                return Err(self.began_at.elapsed().max(Duration::from_millis(held_for)));
            }
            if matches!(progress, Progress::Held(_)) {
                self.pause();
            }
        }
    }

    fn has_run_out(&self) -> bool {
        match cfg!(tenure_model) {
            true => self.timeout.is_zero() || self.attempts > Self::YIELDS,
            false => self.began_at.elapsed() >= self.timeout,
        }
    }

    /// An unpinning reader wakes nobody, which keeps it cheap and signal-safe, so this polls.
    fn pause(&self) {
        if cfg!(tenure_model) {
            crate::sync::spin_loop();
        } else if self.attempts <= Self::YIELDS {
            std::thread::yield_now();
        } else {
            os::sleep(Self::NAP);
        }
    }
}
