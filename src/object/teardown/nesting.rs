//! How deep the running code is in finalizers and locks, and the jobs that wait for it to come back up.
//!
//! Depth belongs to a stack and not to a thread. A finalizer may suspend its stackful coroutine,
//! which is then resumed out of order, on another thread, or never. The thread's other work must
//! neither wait for that nor lose count.
//!
//! | Stack | Its levels are kept in |
//! |---|---|
//! | the thread's own | two thread-local words, for these frames end in order and never move |
//! | any other, and the thread's own while its bounds are unknown | a [`StackMap`] of the process |
//!
//! # Invariants
//!
//! - Only normal code comes here.
//! - Whoever leaves a level takes the jobs that wait for it.

use core::{hint, mem, ptr};

use super::stack_map::{REACH, StackMap};
use crate::heap::in_library;
use crate::object::job::{Job, JobStack};
use crate::os::stack;
use crate::os::word::thread_word;
use crate::sync::global;

/// The documented limit on nested finalizations. A lock counts as this many.
pub(super) const MAX_DEPTH: isize = 16;

thread_word! {
    /// A number: the lowest address of the thread's own stack.
    mod stack_low: *const ();
    /// A number: the size of that stack, or zero until it is known.
    mod stack_size: *const ();
    /// A number: the depth on that stack.
    mod depth: *const ();
    /// The jobs that wait there, newest on top.
    mod postponed: *const ();
    /// A number: how often that stack's bounds were wanted and not known.
    mod misses: *const ();
}

/// A model's threads are coroutines, each with thread-locals of its own.
#[inline(always)]
fn is_known_as_own(here: usize) -> bool {
    cfg!(tenure_model) || here.wrapping_sub(stack_low::get().addr()) < stack_size::get().addr()
}

#[inline]
fn is_on_own_stack(here: usize) -> bool {
    is_known_as_own(here) || (stack_size::get().is_null() && find_own_stack(here))
}

/// A thread that was not told its stack asks again after this many misses. It is a prime, so that
/// a loop does not always ask from the same place.
const RETRY_PERIOD: usize = 4093;

/// The C library may fail for a while, for want of a file descriptor, or for ever, without `/proc`.
#[cold]
fn find_own_stack(here: usize) -> bool {
    let missed = misses::get().addr();
    misses::set(ptr::without_provenance(missed.wrapping_add(1)));
    if missed % RETRY_PERIOD != 0 {
        return false;
    }
    let Some(own) = in_library(stack::of_thread) else {
        return false;
    };
    // A level that this stack has in the table would no longer be seen.
    if missed > 0 && LEVELS.has_mark_in(&own) {
        return false;
    }
    stack_low::set(ptr::without_provenance(own.start));
    stack_size::set(ptr::without_provenance(own.len()));
    own.contains(&here)
}

#[inline(always)]
fn own_depth() -> isize {
    depth::get().addr() as isize
}

/// Adds rather than restores, so that the count also survives a coroutine whose stack is an
/// array on the thread's.
#[inline(always)]
fn add_own_depth(levels: isize) {
    depth::set(depth::get().wrapping_byte_offset(levels));
}

#[inline(always)]
pub(super) fn has_own_jobs() -> bool {
    !postponed::get().is_null()
}

#[inline]
fn take_own_jobs() -> JobStack {
    let jobs = postponed::get();
    postponed::set(ptr::null());
    // SAFETY: the word owned what `Position::postpone` left there.
    unsafe { JobStack::from_raw(jobs) }
}

/// A level that some coroutine is inside.
struct Entry {
    depth: isize,
    postponed: JobStack,
}

global! {
    /// Each is under the stack address at which it began.
    static LEVELS: StackMap<Entry> = StackMap::new();
}

/// The mark and the depth of the innermost level on the coroutine's stack that holds `here`.
fn level_above(here: usize) -> Option<(usize, isize)> {
    LEVELS.above(here, |entry| entry.depth)
}

/// An address on the coroutine's stack that lies above all finalizers that the caller sets off,
/// whether or not they are postponed. `None` if they run on the thread's own stack.
#[inline]
pub(crate) fn coroutine_mark() -> Option<usize> {
    let position = Position::current();
    let place = match position.is_at_limit() {
        true => position.within,
        false => position.next,
    };
    match place {
        Place::Thread => None,
        Place::Coroutine { mark } => Some(mark),
    }
}

/// Whether the running code is on a coroutine, and `address` is further up the same stack.
/// Like every search here, it can take a neighbour with no guard page for that stack.
#[cold]
pub(crate) fn is_on_coroutine_below(address: usize) -> bool {
    let mut here = stack::pointer();
    if address < here || is_on_own_stack(here) {
        return false;
    }
    while address.saturating_sub(here) >= REACH {
        match level_above(here + 1) {
            Some((mark, _)) => here = mark,
            None => return false,
        }
    }
    !stack::has_guard_between(here, address)
}

/// Whether the running code is on the same stack as the live frame at `address`.
pub(crate) fn is_inside(address: usize) -> bool {
    match is_on_own_stack(stack::pointer()) {
        true => is_known_as_own(address),
        false => is_on_coroutine_below(address),
    }
}

/// A stack, and a level on it.
#[derive(Clone, Copy)]
enum Place {
    Thread,
    Coroutine { mark: usize },
}

/// Where the running code is.
pub(super) struct Position {
    /// Where a new level would go.
    next: Place,
    /// The innermost level.
    within: Place,
    depth: isize,
}

impl Position {
    /// The position of the calling function.
    #[inline(always)]
    pub(super) fn current() -> Self {
        let here = stack::pointer();
        if is_on_own_stack(here) {
            Self {
                next: Place::Thread,
                within: Place::Thread,
                depth: own_depth(),
            }
        } else {
            Self::on_coroutine(here)
        }
    }

    #[cold]
    fn on_coroutine(here: usize) -> Self {
        // A coroutine that the thread resumes under a lock is under that lock too.
        let (within, depth) = if own_depth() >= MAX_DEPTH {
            (Place::Thread, MAX_DEPTH)
        } else {
            let (mark, depth) = level_above(here).unwrap_or((here, 0));
            (Place::Coroutine { mark }, depth)
        };
        Self {
            next: Place::Coroutine { mark: here },
            within,
            depth,
        }
    }

    /// Whether no finalizer may start here.
    #[inline]
    pub(super) fn is_at_limit(&self) -> bool {
        self.depth >= MAX_DEPTH
    }

    /// Whether a job waits for the innermost level.
    #[inline]
    pub(super) fn has_postponed(&self) -> bool {
        match self.within {
            Place::Thread => has_own_jobs(),
            Place::Coroutine { mark } => LEVELS.change(mark, |entry| {
                entry.is_some_and(|entry| !entry.postponed.is_empty())
            }),
        }
    }

    /// Leaves `job` to the innermost level, or hands it back if it may run here.
    #[inline]
    pub(super) fn postpone(&self, job: Job) -> Result<(), Job> {
        if !self.is_at_limit() {
            return Err(job);
        }
        match self.within {
            Place::Thread => {
                let mut jobs = take_own_jobs();
                jobs.push(job);
                postponed::set(jobs.into_raw());
                Ok(())
            }
            // With no guard page between them, the level may be another stack's, and have ended.
            Place::Coroutine { mark } => LEVELS.change(mark, |entry| {
                let Some(entry) = entry else { return Err(job) };
                entry.postponed.push(job);
                Ok(())
            }),
        }
    }

    /// Goes down by `levels`.
    #[inline]
    pub(super) fn descend(self, levels: isize) -> Level {
        let depth = self.depth + levels;
        match self.next {
            Place::Thread => add_own_depth(levels),
            Place::Coroutine { mark } => {
                let postponed = JobStack::new();
                LEVELS.insert(mark, Entry { depth, postponed });
            }
        }
        Level {
            place: self.next,
            levels,
            is_at_limit: depth >= MAX_DEPTH,
        }
    }
}

/// A level that the running code has entered, and must [`leave`](Self::leave) once.
pub(super) struct Level {
    place: Place,
    levels: isize,
    is_at_limit: bool,
}

impl Level {
    /// The jobs that have been postponed so far, newest on top.
    #[inline]
    pub(super) fn take_postponed(&self) -> JobStack {
        match self.place {
            _ if !self.is_at_limit => JobStack::new(),
            Place::Thread => take_own_jobs(),
            Place::Coroutine { mark } => LEVELS.change(mark, |entry| {
                entry.map_or(JobStack::new(), |entry| mem::take(&mut entry.postponed))
            }),
        }
    }

    /// Returns the jobs that no outer level is to take, newest on top.
    #[inline]
    pub(super) fn leave(&self) -> JobStack {
        match self.place {
            Place::Thread => {
                add_own_depth(-self.levels);
                match own_depth() < MAX_DEPTH {
                    true => take_own_jobs(),
                    false => JobStack::new(),
                }
            }
            Place::Coroutine { mark } => {
                (LEVELS.remove(mark, |_| true)).map_or(JobStack::new(), |entry| entry.postponed)
            }
        }
    }
}

/// A level on the thread's own stack that is short of the limit, so that no job can wait for it.
pub(super) struct ShallowLevel(());

impl ShallowLevel {
    /// Also gives `None` until a [`Position`] has found the thread's stack.
    #[inline(always)]
    pub(super) fn enter() -> Option<Self> {
        // In this order, the three words are read with one lookup.
        let (here, depth) = (stack::pointer(), own_depth() + 1);
        if !is_known_as_own(here) {
            // Keeps the two tests as two branches, which is shorter than combining them.
            hint::black_box(());
            return None;
        }
        if depth >= MAX_DEPTH {
            return None;
        }
        depth::set(ptr::without_provenance(depth as usize));
        Some(Self(()))
    }
}

impl Drop for ShallowLevel {
    #[inline(always)]
    fn drop(&mut self) {
        add_own_depth(-1);
    }
}

/// Goes down to the limit, if the running code is short of it on a stack known as the thread's own.
#[inline(always)]
pub(super) fn enter_at_limit() -> bool {
    let (here, depth) = (stack::pointer(), own_depth());
    let may_enter = is_known_as_own(here) && depth < MAX_DEPTH;
    if may_enter {
        depth::set(ptr::without_provenance((depth + MAX_DEPTH) as usize));
    }
    may_enter
}

/// Undoes [`enter_at_limit`], and returns the jobs that have waited, newest on top.
#[inline(always)]
pub(super) fn leave_limit() -> Option<JobStack> {
    let has_jobs = has_own_jobs();
    add_own_depth(-MAX_DEPTH);
    has_jobs.then(take_own_jobs)
}

#[cfg(all(test, not(tenure_model)))]
mod tests {
    use super::*;

    #[test]
    fn thread_that_was_not_told_its_stack_asks_again_between_levels() {
        let test = || {
            // As after one failure.
            misses::set(ptr::without_provenance(1));
            let is_known = || is_known_as_own(stack::pointer());
            let is_at_limit = || Position::current().is_at_limit();
            crate::object::postponing(|| {
                assert!((0..2 * RETRY_PERIOD).all(|_| is_at_limit() && !is_known()));
            });
            assert!((0..RETRY_PERIOD).all(|_| !is_at_limit()));
            assert!(is_known());
        };
        std::thread::spawn(test).join().unwrap();
    }
}
