//! What the futures of an object share: their wakers, and the errors that wait for them.
//!
//! # Invariants
//!
//! - An object with a watch is marked `WAITED`, and its futures keep its block.
//! - Wakers and errors are a user's code, so they are cloned and dropped outside the locks.

use core::sync::atomic::Ordering::Relaxed;
use core::task::Waker;
use std::sync::Arc;

use super::room;
use crate::heap::in_library;
use crate::lock::Mutex;
use crate::object::failure::FinalizeError;
use crate::object::header::Raw;
use crate::object::state::State;
use crate::object::teardown::{Caller, defer};
use crate::object::{Library, LibraryMap as Map, LibraryVec, locked, new_map};
use crate::sync::global;
use crate::sync::plain::{AtomicBool, AtomicUsize};

/// The errors of one object's finalizers. Its last holder sends them to the hook, unless they were read.
pub(super) struct Report {
    pub(super) of: Raw,
    errors: FinalizeError,
    is_read: AtomicBool,
}

impl Report {
    pub(super) fn read(&self) -> FinalizeError {
        self.is_read.store(true, Relaxed);
        self.errors.clone()
    }
}

impl Drop for Report {
    fn drop(&mut self) {
        if !*self.is_read.get_mut() {
            self.errors.clone().report();
        }
    }
}

struct Watch {
    /// By ticket.
    wakers: Map<Option<Waker>>,
    reports: LibraryVec<Arc<Report>>,
}

#[cfg(not(tenure_model))]
global! {
    /// By the object's address.
    static WATCHES: [Mutex<Map<Watch>>; room::COUNT] = [const { Mutex::new(new_map()) }; room::COUNT];
}
#[cfg(tenure_model)]
global! {
    static WATCHES: [Mutex<Map<Watch>>; room::COUNT] = [Mutex::new(new_map())];
}

/// How many tickets are out. While there is none, an error needs no search of the ancestors.
static LIVE: AtomicUsize = AtomicUsize::new(0);

fn key(object: Raw) -> usize {
    object.as_ptr().addr().get()
}

fn with_table<R>(object: Raw, body: impl FnOnce(&mut Map<Watch>) -> R) -> R {
    locked(&WATCHES[key(object) % WATCHES.len()], body)
}

fn with_watch<R>(object: Raw, body: impl FnOnce(&mut Watch) -> R) -> Option<R> {
    with_table(object, |table| table.get_mut(&key(object)).map(body))
}

/// One future's place in a watch.
pub(super) struct Ticket(usize);

impl Ticket {
    pub(super) fn take(object: Raw) -> Self {
        static ISSUED: AtomicUsize = AtomicUsize::new(0);
        let number = ISSUED.fetch_add(1, Relaxed);
        LIVE.fetch_add(1, Relaxed);
        with_table(object, |table| {
            let watch = table.entry(key(object)).or_insert_with(|| Watch {
                wakers: new_map(),
                reports: LibraryVec::new_in(Library),
            });
            watch.wakers.insert(number, None);
        });
        Self(number)
    }

    pub(super) fn set_waker(&self, object: Raw, waker: Waker) {
        drop(with_watch(object, |watch| {
            watch.wakers.insert(self.0, Some(waker))
        }));
    }

    /// What the object and its descendants have reported, in that order of time.
    pub(super) fn reports(&self, object: Raw) -> impl Iterator<Item = Arc<Report>> {
        with_watch(object, |watch| watch.reports.clone())
            .into_iter()
            .flatten()
    }

    /// The last ticket ends the watch.
    pub(super) fn give_back(self, object: Raw) {
        LIVE.fetch_sub(1, Relaxed);
        drop(with_table(object, |table| {
            let wakers = &mut table.get_mut(&key(object))?.wakers;
            let waker = wakers.remove(&self.0);
            let watch = wakers.is_empty().then(|| table.remove(&key(object)));
            if table.len() <= table.capacity() / 8 {
                table.shrink_to_fit();
            }
            Some((waker, watch))
        }));
    }
}

/// Wakes the futures of an object that has ended.
pub(super) fn wake(object: Raw) {
    let mut wakers = LibraryVec::new_in(Library);
    with_watch(object, |watch| {
        wakers.extend(watch.wakers.values_mut().filter_map(Option::take));
    });
    for waker in wakers {
        defer(|| waker.wake());
    }
}

/// Hands an object's errors to whoever waits for it or for an ancestor, and to `caller`.
/// If none of them reads the errors, they go to the hook.
///
/// # Safety
///
/// The caller is finalizing the object, which still has its ties.
#[cold]
pub(in crate::object) unsafe fn deliver(object: Raw, errors: FinalizeError, caller: Caller<'_>) {
    let state = object.state().load(Relaxed);
    if state.handles() > 0 || state.has(State::WAITED) {
        object.header().registry.set_outcome(&errors);
    }
    let report = Report {
        of: object,
        errors,
        is_read: AtomicBool::new(false),
    };
    let report = in_library(|| Arc::new(report));
    if let Some(caller) = caller {
        caller.append(report.read());
    }
    let (mut seen, mut pending) = (new_map(), LibraryVec::new_in(Library));
    pending.extend((LIVE.load(Relaxed) > 0).then_some(object));
    while let Some(next) = pending.pop() {
        if seen.insert(key(next), ()).is_none() {
            with_watch(next, |watch| watch.reports.push(Arc::clone(&report)));
            // SAFETY: each object keeps its parents from being finalized.
            pending.extend(unsafe { next.parents() });
        }
    }
    // The hook runs under no lock.
    match object.monitor() {
        Some(_) => defer(|| drop(report)),
        None => drop(report),
    }
}
