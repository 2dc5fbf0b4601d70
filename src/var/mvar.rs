//! [`MVar`], a box that is full or empty.
//!
//! # Invariants
//!
//! - Threads in the line are takers if the box is empty, and putters if it is full.
//! - A value goes straight to the first waiter, so no later call can overtake it.
//! - Waiters do not borrow the object. The lock stays usable for as long as the block does.

use core::any::type_name;
use core::marker::PhantomData;
use core::ptr::NonNull;
use core::time::Duration;
use core::{fmt, mem};
use std::collections::VecDeque;
use std::sync::Arc;

use crate::foreign::{Finalizable, draft_in_default_heap};
use crate::heap::in_library;
use crate::object::{Caught, Object, Payload, Refusal, Rejected, guarded, locked, may_block};
use crate::sync::lock::{Condvar, Mutex, wait_while};

/// What passes between a waiter and whoever ends its wait.
struct Parcel<T> {
    /// A putter's value until it is served, and a taker's from then on.
    value: Option<T>,
    outcome: Option<Result<(), Refusal>>,
}

struct Waiter<T> {
    parcel: Mutex<Parcel<T>>,
    served: Condvar,
}

impl<T> Waiter<T> {
    fn end_wait(&self, outcome: Result<(), Refusal>, exchange: impl FnOnce(&mut Option<T>)) {
        let mut parcel = self.parcel.lock();
        exchange(&mut parcel.value);
        parcel.outcome = Some(outcome);
        drop(parcel);
        self.served.notify_one();
    }
}

struct Contents<T> {
    value: Option<T>,
    line: VecDeque<Arc<Waiter<T>>>,
}

struct Shared<T>(Mutex<Contents<T>>);

impl<T> Payload for Shared<T> {
    fn type_name() -> &'static str {
        type_name::<MVar<T>>()
    }

    unsafe fn finalize(this: NonNull<Self>, _moved_out: bool) -> Option<Caught> {
        // SAFETY: the payload is never dropped. With no value and no line, it owns nothing.
        let value = locked(&unsafe { this.as_ref() }.0, |contents| {
            // A last drop does not close first, and an empty line still has its buffer.
            contents.line = VecDeque::new();
            contents.value.take()
        });
        guarded(|| drop(value))
    }

    unsafe fn on_close(this: NonNull<Self>) {
        // SAFETY: the payload is never dropped.
        locked(&unsafe { this.as_ref() }.0, |contents| {
            for waiter in mem::take(&mut contents.line) {
                waiter.end_wait(Err(Refusal::Closed), |_| {});
            }
        });
    }
}

/// A box that is full or empty: `take` waits for a value, and `put` for room.
///
/// Waiters are served in the order they came. Finalizing wakes them with
/// [`Refusal::Closed`], and drops the value if there is one.
///
/// ```
/// let answer = tenure::MVar::empty();
/// let reply = answer.clone();
/// std::thread::spawn(move || reply.put(42));
/// assert_eq!(answer.take()?, 42);
/// # Ok::<(), tenure::Refusal>(())
/// ```
///
/// # Errors
///
/// Every call fails with [`Refusal::Closed`] once the variable is closed, and with
/// [`Refusal::InScope`] in a signal or real-time scope. A `put` that fails hands its value back.
pub struct MVar<T> {
    object: Object,
    /// Invariant, and `Send` and `Sync` exactly when `T` is `Send`.
    value: PhantomData<std::sync::Mutex<T>>,
}

impl<T: Send + 'static> MVar<T> {
    /// A full box, in the default heap.
    ///
    /// # Panics
    ///
    /// Panics if the heap has no room.
    #[track_caller]
    pub fn new(value: T) -> Self {
        Self::holding(Some(value))
    }

    /// An empty box, in the default heap.
    ///
    /// # Panics
    ///
    /// Panics if the heap has no room.
    #[track_caller]
    pub fn empty() -> Self {
        Self::holding(None)
    }

    #[track_caller]
    fn holding(value: Option<T>) -> Self {
        let line = VecDeque::new();
        let shared = Shared(Mutex::new(Contents { value, line }));
        Self {
            // SAFETY: the payload is `Send`, and the draft holds it.
            object: unsafe { draft_in_default_heap(shared).publish() },
            value: PhantomData,
        }
    }

    /// Trades `hand` for the box's contents, once one of the two is empty and the other is not.
    fn trade(&self, hand: &mut Option<T>, timeout: Duration) -> Result<(), Refusal> {
        may_block()?;
        // SAFETY: our handle keeps the block, and the payload is never dropped.
        let shared = unsafe { self.object.payload::<Shared<T>>().as_ref() };
        let waiter = locked(&shared.0, |contents| {
            // The closer empties the line under this lock, so nobody joins it afterwards.
            if self.object.is_closed() {
                return Err(Refusal::Closed);
            }
            if hand.is_some() != contents.value.is_some() {
                mem::swap(hand, &mut contents.value);
                if let Some(first) = contents.line.pop_front() {
                    first.end_wait(Ok(()), |theirs| mem::swap(theirs, &mut contents.value));
                }
                return Ok(None);
            }
            if timeout.is_zero() {
                return Err(Refusal::TimedOut);
            }
            let waiter = Arc::new(Waiter {
                parcel: Mutex::new(Parcel {
                    value: hand.take(),
                    outcome: None,
                }),
                served: Condvar::new(),
            });
            contents.line.push_back(Arc::clone(&waiter));
            Ok(Some(waiter))
        })?;
        let Some(waiter) = waiter else {
            return Ok(());
        };
        in_library(|| {
            let is_waiting = |parcel: &mut Parcel<T>| parcel.outcome.is_none();
            let mut parcel = wait_while(&waiter.served, waiter.parcel.lock(), timeout, is_waiting);
            if parcel.outcome.is_none() {
                // We may still be served until we have left the line.
                drop(parcel);
                shared
                    .0
                    .lock()
                    .line
                    .retain(|other| !Arc::ptr_eq(other, &waiter));
                parcel = waiter.parcel.lock();
            }
            *hand = parcel.value.take();
            parcel.outcome.unwrap_or(Err(Refusal::TimedOut))
        })
    }

    /// Empties the box, waiting until it is full.
    pub fn take(&self) -> Result<T, Refusal> {
        self.take_timeout(Duration::MAX)
    }

    /// Like [`take`](Self::take), but fails with [`Refusal::TimedOut`] after `timeout`.
    pub fn take_timeout(&self, timeout: Duration) -> Result<T, Refusal> {
        let mut hand = None;
        self.trade(&mut hand, timeout)?;
        Ok(hand.expect("a taker that was served has a value"))
    }

    /// Empties the box if it is full, and otherwise gives `None`.
    pub fn try_take(&self) -> Result<Option<T>, Refusal> {
        match self.take_timeout(Duration::ZERO) {
            Err(Refusal::TimedOut) => Ok(None),
            taken => taken.map(Some),
        }
    }

    /// Fills the box, waiting until it is empty.
    pub fn put(&self, value: T) -> Result<(), Rejected<T>> {
        self.put_timeout(value, Duration::MAX)
    }

    /// Like [`put`](Self::put), but fails with [`Refusal::TimedOut`] after `timeout`.
    pub fn put_timeout(&self, value: T, timeout: Duration) -> Result<(), Rejected<T>> {
        let mut hand = Some(value);
        self.trade(&mut hand, timeout).map_err(|refusal| {
            Rejected::new(
                hand.expect("a putter that was refused keeps its value"),
                refusal,
            )
        })
    }

    /// Fills the box if it is empty, and otherwise fails with [`Refusal::Full`].
    pub fn try_put(&self, value: T) -> Result<(), Rejected<T>> {
        self.put_timeout(value, Duration::ZERO)
            .map_err(|rejected| match rejected.cause() {
                Refusal::TimedOut => Rejected::new(rejected.into_inner(), Refusal::Full),
                _ => rejected,
            })
    }
}

impl<T> Clone for MVar<T> {
    fn clone(&self) -> Self {
        Self {
            object: self.object.share(),
            value: PhantomData,
        }
    }
}

impl<T> Finalizable for MVar<T> {
    fn object(&self) -> &Object {
        &self.object
    }
}

impl<T> fmt::Debug for MVar<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MVar").field(&self.object).finish()
    }
}
