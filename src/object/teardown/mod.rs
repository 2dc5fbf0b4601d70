//! Running an object's finalizers: where, in what order, and on how much stack.
//!
//! # Invariants
//!
//! - At most `MAX_DEPTH` finalizations nest on a stack. Deeper ones are
//!   postponed, and the innermost one runs them.
//! - An object releases its parents only after the work that it caused is done.

mod defer;
mod nesting;
mod stack_map;

use core::sync::atomic::Ordering::Relaxed;

pub(crate) use defer::defer;
use nesting::{
    Level, MAX_DEPTH, Position, ShallowLevel, enter_at_limit, has_own_jobs, leave_limit,
};
pub(crate) use nesting::{coroutine_mark, is_inside, is_on_coroutine_below};
pub(crate) use stack_map::StackMap;

use super::failure::{Caught, FinalizeError};
use super::header::Raw;
use super::job::{Job, JobStack, Step};
use super::state::State;
use super::{close, queue, resource, wait};
use crate::os::arch::rarely;
use crate::scope::Scope;

/// Where errors go if somebody is waiting for them. Otherwise they go to the hook.
pub(super) type Caller<'a> = Option<&'a mut FinalizeError>;

/// Leaves its level when dropped, and runs what still waits for it.
struct Nested(Level);

impl Drop for Nested {
    #[inline]
    fn drop(&mut self) {
        let postponed = self.0.leave();
        if !postponed.is_empty() {
            run_all(postponed);
        }
    }
}

#[inline(never)]
fn run_all(newest_first: JobStack) {
    for job in newest_first.reversed() {
        run(job, None);
    }
}

/// Runs what has been postponed to `level`, in the order that deeper recursion would have.
#[cold]
fn work_through(level: &Level, postponed: JobStack) {
    let mut agenda = JobStack::new();
    agenda.pour(postponed);
    while let Some(job) = agenda.pop() {
        if let Some(rest) = take_step(job, None) {
            agenda.push(rest);
        }
        agenda.pour(level.take_postponed());
    }
}

/// Ends an object that has only its own value to finalize, without writing to its header.
/// Returns false, having done nothing, in a scope, on a coroutine, or deep in other finalizations.
///
/// # Safety
///
/// The object has no flag but `VIEWED`, and the caller has its only handle.
#[inline(never)]
pub(super) unsafe fn try_end_plain(object: Raw) -> bool {
    if !Scope::current().is_normal() {
        rarely();
        return false;
    }
    // SAFETY: nobody else can reach the object, which has no flag but `VIEWED`.
    unsafe {
        match object.header().vtable.finalize {
            Some(finalize) => return try_finalize_plain(object, finalize),
            None => object.free_plain(),
        }
    }
    true
}

/// The rest of [`try_end_plain`], for a value that has something to run.
#[inline(never)]
unsafe fn try_finalize_plain(
    object: Raw,
    finalize: unsafe fn(Raw, bool) -> Option<Caught>,
) -> bool {
    let Some(level) = ShallowLevel::enter() else {
        rarely();
        return false;
    };
    // SAFETY: nobody else can reach the value.
    if let Some(caught) = unsafe { finalize(object, false) } {
        report_plain(object, caught);
    }
    drop(level);
    // SAFETY: nobody else can reach the object, which has no flag but `VIEWED`.
    unsafe { object.free_plain() };
    true
}

#[cold]
#[inline(never)]
fn report_plain(object: Raw, caught: Caught) {
    caught.report(None, object.type_name());
}

/// Whether a finalizer may start here: not in a scope, under a lock, or too deep in others.
pub(crate) fn may_run_now() -> bool {
    Scope::current().is_normal() && !Position::current().is_at_limit()
}

/// Sends a job to its object's queue, else to the scope's, else runs it.
pub(super) fn dispatch(job: Job, caller: Caller<'_>) {
    if let Err(job) = queue::post(job) {
        run(job, caller);
    }
}

/// Runs a job here, in normal code, or postpones it.
pub(super) fn run(job: Job, mut caller: Caller<'_>) {
    let position = Position::current();
    let Err(job) = position.postpone(job) else {
        return;
    };
    let nested = Nested(position.descend(1));
    let mut next = Some(job);
    while let Some(job) = next {
        next = take_step(job, caller.as_deref_mut());
        let postponed = nested.0.take_postponed();
        if !postponed.is_empty() {
            work_through(&nested.0, postponed);
        }
    }
}

/// Runs `body`, which may hold a lock, and only then the finalizers that it set off.
/// It is for normal code.
pub(crate) fn postponing<R>(body: impl FnOnce() -> R) -> R {
    let _nested = Nested(Position::current().descend(MAX_DEPTH));
    body()
}

/// Like [`postponing`], at little cost. It gives `None` in a scope, on a coroutine, and deep in
/// other finalizations.
#[inline(always)]
pub(super) fn try_postpone() -> Option<Postponing> {
    (Scope::current().is_normal() && enter_at_limit()).then(|| Postponing(()))
}

/// Runs what has been postponed when it is dropped.
pub(super) struct Postponing(());

impl Postponing {
    #[inline(always)]
    pub(super) fn is_idle(&self) -> bool {
        !has_own_jobs()
    }
}

impl Drop for Postponing {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(postponed) = leave_limit() {
            run_all(postponed);
        }
    }
}

/// Whether jobs wait for the innermost [`postponing`] to end.
#[inline]
pub(super) fn has_postponed() -> bool {
    Position::current().has_postponed()
}

/// Does one step, and returns the one that must follow the work that it caused.
pub(super) fn take_step(job: Job, caller: Caller<'_>) -> Option<Job> {
    let object = job.object();
    // SAFETY: a job proves the conditions of its step, and each step is taken once.
    unsafe {
        match job.step() {
            Step::CloseChildren => close::close_children(object, caller),
            Step::Finalize => {
                resource::admit(job)?.run(|| finalize(object, caller));
                return Some(Job::new(object, Step::Complete));
            }
            Step::Complete => {
                object.leave_rosters();
                if let Some(member) = object.member() {
                    member.share_monitor();
                }
                wait::complete(object);
                object.release_claim();
            }
            Step::Free => {
                object.header().registry.drop_outcome();
                object.free(object.block());
            }
        }
    }
    None
}

/// Runs the added finalizers, then the value's, then drops the attachments.
///
/// # Safety
///
/// The conditions of [`Step::Finalize`] hold, and the job has been admitted.
pub(super) unsafe fn finalize(object: Raw, caller: Caller<'_>) {
    let header = object.header();
    let label = object.label();
    let mut errors = FinalizeError::new(label);
    let mut record = |caught: Option<Caught>| {
        if let Some(caught) = caught {
            errors.push(caught, label, object.type_name());
        }
    };
    let added = header.registry.seal();
    let state = header.state.load(Relaxed);
    // SAFETY: the value is alive until `finalize`, has no borrower, and may end on this thread.
    unsafe {
        (header.vtable.on_close)(object);
        let attachments = match object.monitor() {
            Some(monitor) => monitor.allow_reentry(|| added.run_finalizers(&mut record)),
            None => added.run_finalizers(&mut record),
        };
        let finalize = header.vtable.finalize;
        let caught = finalize.and_then(|finalize| finalize(object, state.has(State::TAKEN)));
        if let Some(member) = object.member() {
            object.leave_parents();
            // If the close failed, C may still call them.
            if caught.is_none() && state.has(State::DOWNGRADED) {
                member.callbacks.close_members(None);
            }
        }
        record(caught);
        attachments.run_all(&mut record);
        if let Err(errors) = errors.into_result() {
            wait::deliver(object, errors, caller);
        }
    }
}
