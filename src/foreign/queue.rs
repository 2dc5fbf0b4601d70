//! [`Queue`], which chooses the thread that finalizes.

use core::fmt;
use core::panic::{RefUnwindSafe, UnwindSafe};
use core::sync::atomic::Ordering::{Acquire, Release};
use core::time::Duration;
use std::sync::Arc;

use crate::heap::in_library;
use crate::object::{QueueCore, may_block};
use crate::sync::AtomicBool;
use crate::sync::lock::thread::{self, JoinHandle};

/// How long a spawned queue's thread sleeps before it looks for what scopes have posted.
const POLL: Duration = Duration::from_millis(20);

/// Objects that wait to be finalized by whichever thread drains them.
///
/// An object gets here through [`run_on`](crate::ForeignBuilder::run_on) or
/// [`realtime::scope`](crate::realtime::scope). Posting takes no lock and allocates nothing.
/// Dropping the last clone drains the queue, and its objects then count as having none.
///
/// ```
/// use tenure::{ForeignBuilder, Queue};
///
/// let queue = Queue::new();
/// let file = ForeignBuilder::new().run_on(&queue).build(3, |fd| println!("closing {fd}"))?;
/// drop(file);
/// assert_eq!(queue.drain(), 1);
/// # Ok::<(), tenure::BuildError>(())
/// ```
///
/// # Signal safety
///
/// Inside a scope `drain` runs nothing. A handler must not make a queue, set its
/// waker or drop its last clone.
#[derive(Clone)]
pub struct Queue(Arc<Owner>);

impl UnwindSafe for Queue {}
impl RefUnwindSafe for Queue {}

struct Owner {
    core: Arc<QueueCore>,
    worker: Option<Worker>,
}

struct Worker {
    stop: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl Queue {
    /// A queue that runs nothing until it is drained.
    pub fn new() -> Self {
        let core = QueueCore::new(None);
        Self(in_library(|| Arc::new(Owner { core, worker: None })))
    }

    /// A queue with a thread of its own that drains it.
    ///
    /// Scopes wake nobody, so the thread also looks every 20 ms. Dropping the
    /// last clone waits for the thread to finish what has been posted.
    ///
    /// # Panics
    ///
    /// Panics if the system cannot start a thread.
    pub fn spawn() -> Self {
        let core = QueueCore::new(None);
        in_library(|| {
            let stop = Arc::new(AtomicBool::new(false));
            let (queue, stopped) = (Arc::clone(&core), Arc::clone(&stop));
            let work = move || {
                // ORDERING: Acquire pairs with `Owner::drop`, and shows what was posted before.
                // No model can fail without it, because the exchange in `shut` misses an earlier
                // post only if that post sees a later store, which loom never allows.
                while !stopped.load(Acquire) {
                    queue.drain(usize::MAX);
                    queue.bell.wait(POLL);
                }
                queue.shut();
            };
            let named = thread::Builder::new().name("tenure-queue".to_owned());
            let thread = named.spawn(work).expect("cannot start a queue's thread");
            let worker = Some(Worker { stop, thread });
            Self(Arc::new(Owner { core, worker }))
        })
    }

    pub(crate) fn core(&self) -> &Arc<QueueCore> {
        &self.0.core
    }

    /// Finalizes posted objects on this thread, oldest first, until none is left. Returns how many.
    ///
    /// Their errors go to [`on_finalize_error`](crate::on_finalize_error).
    pub fn drain(&self) -> usize {
        self.drain_up_to(usize::MAX)
    }

    /// Like [`drain`](Self::drain), but takes at most `limit` objects from the queue.
    pub fn drain_up_to(&self, limit: usize) -> usize {
        self.core().drain(limit)
    }

    /// Has `waker` called after each post from normal code, and now if objects are waiting.
    ///
    /// It runs on the posting thread, and should only nudge whoever drains. A post
    /// from inside a scope does not call it.
    pub fn set_waker(&self, waker: impl Fn() + Send + Sync + 'static) {
        self.core().set_waker(waker);
    }
}

impl Default for Queue {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let Some(worker) = self.worker.take() else {
            return self.core.shut();
        };
        // ORDERING: Release pairs with the thread's load. No model can fail without it, because
        // loom never lets an earlier post see the mailbox as the thread later shuts it.
        worker.stop.store(true, Release);
        if may_block().is_ok() {
            self.core.bell.ring();
            if in_library(thread::current).id() != worker.thread.thread().id() {
                // Finalizers' panics are caught before they could end the thread.
                drop(worker.thread.join());
            }
        }
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue")
            .field("has_thread", &self.0.worker.is_some())
            .finish_non_exhaustive()
    }
}
