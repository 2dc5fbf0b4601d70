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
    /// Whether a descendant has been leaked, so that the object will never end.
    is_stranded: bool,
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

/// It does not read the object, which may be gone.
fn with_watch<R>(object: Raw, body: impl FnOnce(&mut Watch) -> R) -> Option<R> {
    with_table(object, |table| table.get_mut(&key(object)).map(body))
}

/// An object and its ancestors, whose ends all wait for it.
pub(in crate::object) struct Lineage(LibraryVec<Raw>);

impl Lineage {
    /// # Safety
    ///
    /// The object keeps its ties during the call.
    pub(in crate::object) unsafe fn of(object: Raw) -> Self {
        let (mut seen, mut found) = (new_map(), LibraryVec::new_in(Library));
        found.push(object);
        let mut visited = 0;
        while let Some(&next) = found.get(visited) {
            // SAFETY: each object keeps its parents from being finalized.
            let parents = unsafe { next.parents() };
            found.extend(parents.filter(|&parent| seen.insert(key(parent), ()).is_none()));
            visited += 1;
        }
        Self(found)
    }

    /// Has their futures polled again. The objects may be gone, and a new one at such an address
    /// is only woken in vain.
    pub(in crate::object) fn wake(self) {
        self.0.into_iter().for_each(wake);
    }

    /// Tells their futures that there will be no end to wait for.
    pub(super) fn strand(self) {
        for &object in &self.0 {
            with_watch(object, |watch| watch.is_stranded = true);
        }
        self.wake();
    }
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
                is_stranded: false,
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

    pub(super) fn is_stranded(&self, object: Raw) -> bool {
        with_watch(object, |watch| watch.is_stranded) == Some(true)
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

/// Wakes the futures of an object.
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
    if LIVE.load(Relaxed) > 0 {
        // SAFETY: the condition is our own.
        for next in unsafe { Lineage::of(object) }.0 {
            with_watch(next, |watch| watch.reports.push(Arc::clone(&report)));
        }
    }
    // The hook runs under no lock.
    match object.monitor() {
        Some(_) => defer(|| drop(report)),
        None => drop(report),
    }
}
