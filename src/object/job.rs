//! Work that an object still needs, and the lists that it waits in.
//!
//! A job is a tagged address and is linked through its own object, so no list allocates.

use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;

use super::header::Raw;
use crate::sync::{AtomicPtr, Stack};

/// What is to be done, and what must hold before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// The object is closed, still counts its closer, and has an `Offspring` or a `Member`.
    CloseChildren = 0,
    /// It is closed and has no borrower.
    Finalize = 1,
    /// Its finalizers have run, and its parents are still held.
    Complete = 2,
    /// It has no claim left, but stores its finalizers' errors.
    Free = 3,
}

const STEP_MASK: usize = 3;

/// The right and the duty to take one step. An object has at most one job at a time.
#[must_use]
pub(super) struct Job(NonNull<()>);

// SAFETY: a job is an object's address. One that is bound to a thread checks that when it runs.
unsafe impl Send for Job {}

impl Job {
    /// # Safety
    ///
    /// The conditions of `step` hold, and the caller hands over its duty to take it.
    pub(super) unsafe fn new(object: Raw, step: Step) -> Self {
        Self(
            object
                .as_ptr()
                .cast()
                .map_addr(|address| address | step as usize),
        )
    }

    pub(super) fn step(&self) -> Step {
        match self.0.addr().get() & STEP_MASK {
            0 => Step::CloseChildren,
            1 => Step::Finalize,
            2 => Step::Complete,
            _ => Step::Free,
        }
    }

    pub(super) fn object(&self) -> Raw {
        // SAFETY: this removes the tag, and the block stays until the job is done.
        unsafe { Raw::new(self.0.byte_sub(self.step() as usize).cast()) }
    }

    fn link(&self) -> &AtomicPtr<()> {
        let object = self.object();
        // SAFETY: the block stays until the job is done, and so does a closer's offspring.
        unsafe {
            match (self.step(), object.member()) {
                (Step::CloseChildren, Some(member)) => &member.link,
                (Step::CloseChildren, None) => &object.offspring().unwrap_unchecked().link,
                _ => &object.as_ptr().as_ref().link,
            }
        }
    }

    fn next(&self) -> Option<Self> {
        NonNull::new(self.link().load(Relaxed)).map(Self)
    }

    fn set_next(&self, next: Option<Self>) {
        let next = next.map_or(ptr::null_mut(), |job| job.0.as_ptr());
        self.link().store(next, Relaxed);
    }
}

/// A stack of jobs that one thread has to itself.
#[derive(Default)]
pub(super) struct JobStack(Option<Job>);

impl JobStack {
    pub(super) const fn new() -> Self {
        Self(None)
    }

    /// The stack as one word, which is null if it is empty.
    pub(super) fn into_raw(self) -> *const () {
        self.0.map_or(ptr::null(), |top| top.0.as_ptr())
    }

    /// # Safety
    ///
    /// `word` is null, or came from [`into_raw`](Self::into_raw) and is used only this once.
    #[inline]
    pub(super) unsafe fn from_raw(word: *const ()) -> Self {
        Self(NonNull::new(word.cast_mut()).map(Job))
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(super) fn push(&mut self, job: Job) {
        job.set_next(self.0.take());
        self.0 = Some(job);
    }

    pub(super) fn pop(&mut self) -> Option<Job> {
        let job = self.0.take()?;
        self.0 = job.next();
        Some(job)
    }

    /// Moves all of `newer` on top, so that its oldest job is the next to be popped.
    pub(super) fn pour(&mut self, mut newer: Self) {
        while let Some(job) = newer.pop() {
            self.push(job);
        }
    }

    pub(super) fn reversed(self) -> Self {
        let mut reversed = Self::new();
        reversed.pour(self);
        reversed
    }
}

/// Gives the jobs from the top down.
impl Iterator for JobStack {
    type Item = Job;

    fn next(&mut self) -> Option<Job> {
        self.pop()
    }
}

/// A stack of jobs that any thread or handler may push to, without waiting.
pub(super) struct Mailbox(Stack<()>);

impl Mailbox {
    crate::object::const_unless_model! {
        pub(super) fn new() -> Self {
            Self(Stack::new())
        }
    }

    /// Hands the job back if the mailbox is shut.
    pub(super) fn push(&self, job: Job) -> Result<(), Job> {
        let is_pushed = self
            .0
            .push(job.0.as_ptr(), |next| job.link().store(next, Relaxed));
        is_pushed.then_some(()).ok_or(job)
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether it is empty and not shut, which is quicker to tell than the first alone.
    #[inline]
    pub(super) fn is_new(&self) -> bool {
        self.0.is_new()
    }

    /// Takes every job, newest on top. Must not race with [`shut`](Self::shut).
    pub(super) fn take(&self) -> JobStack {
        JobStack(NonNull::new(self.0.take()).map(Job))
    }

    /// Takes every job, newest on top, and refuses all later ones.
    pub(super) fn shut(&self) -> JobStack {
        JobStack(self.0.close().and_then(NonNull::new).map(Job))
    }
}
