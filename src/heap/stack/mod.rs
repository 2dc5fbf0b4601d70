//! The heap stack: the heaps, arenas and scopes that a thread has entered.
//!
//! A stackful coroutine, or *fiber*, can suspend inside an entry. So entries may end in any
//! order, on another thread (*abroad*), or never. Nothing here points into a caller's frame.
//!
//! An entry that ends abroad makes its thread's next allocation leave the fast path. The slow
//! paths then [`review`] the stack, and take the entry off it.

mod debts;
mod entry;
mod lists;

use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;

use super::meta::builtin::{LIBRARY, STANDARD};
use super::meta::heap::{HeapCore, bar};
use super::ownership::thread::{default, frozen};
use super::ownership::{refcount, sweep};
use crate::os::thread::ThreadId;
use crate::scope::{self, Scope};
use debts::Debts;
use entry::Entry;
pub(crate) use entry::Keeper;
use lists::{Kind, Lists, is_frozen};

#[cfg(tenure_model)]
crate::os::word::thread_word! {
    /// While the default is an arena, the nearest heap beneath it. A model has no lists to ask.
    mod beneath: *const HeapCore = &STANDARD;
}

static HEAP_KEEPER: Keeper = Keeper {
    // SAFETY: the entry's value is a record whose heap has a handle.
    retain: |heap| unsafe { heap.cast::<HeapCore>().as_ref().refs.add_handle() },
    // SAFETY: this is the handle that `retain` added.
    release: |heap| unsafe { refcount::drop_handle(heap.cast::<HeapCore>().as_ref()) },
};

/// The default heap for a fast path. It has a handle, but its entry may have ended abroad.
#[inline(always)]
pub(crate) fn unreviewed_default() -> &'static HeapCore {
    // SAFETY: the word always points at a record, and records are never unmapped.
    unsafe { &*default::get() }
}

/// The calling thread's default heap, which may be an arena. It has a handle until the
/// caller next runs a user's code.
#[inline(always)]
pub(crate) fn default_core() -> &'static HeapCore {
    review();
    unreviewed_default()
}

/// The innermost heap on the stack that is not an arena.
pub(super) fn innermost_heap() -> &'static HeapCore {
    #[cfg(tenure_model)]
    let beneath = beneath::get;
    #[cfg(not(tenure_model))]
    let beneath = || {
        let entry = lists::newest(Kind::Heap);
        entry.map_or(&raw const STANDARD, |entry| entry.value.get().cast())
    };
    match default_core() {
        // SAFETY: it points at a record, and records are never unmapped.
        arena if arena.is_arena() => unsafe { &*beneath() },
        heap => heap,
    }
}

/// Whether the thread is in a panic that began after it entered its default heap.
pub(super) fn is_diverted_by_panic() -> bool {
    let diverts = || lists::of_default().is_some_and(|entry| entry.diverts_panics.get());
    !is_frozen() && diverts() && std::thread::panicking()
}

/// Takes entries that ended abroad off the calling thread's stack.
#[inline(always)]
pub(super) fn review() {
    #[cold]
    #[inline(never)]
    fn now() {
        if !is_frozen() {
            lists::edit(Lists::review);
        }
    }

    if entry::is_any_unnoticed() {
        now();
    }
}

/// Lets go of what this thread's entries that ended abroad still hold.
///
/// # Safety
///
/// The caller is no handler.
pub(crate) unsafe fn release_ended() {
    // SAFETY: so it has interrupted no call, and no call holds such a value across a user's code.
    unsafe { release_debts(Lists::take_all_debts) };
}

/// Like [`release_ended`], for a heap to which the caller has a handle, and those within it.
///
/// # Safety
///
/// The caller has interrupted no call that uses one of them.
pub(super) unsafe fn release_ended_in(heap: &HeapCore) {
    let mut other_handles = heap.refs.handles() - 1;
    if other_handles == 0 {
        return;
    }
    let choose = |debt: &Entry| {
        // SAFETY: such a debt's value is a record, and it holds a handle.
        let held = unsafe { &*debt.value.get().cast::<HeapCore>() };
        other_handles = other_handles.checked_sub(ptr::eq(held, heap).into())?;
        let is_within = held.lineage().any(|outer| ptr::eq(outer, heap));
        (is_within || other_handles > 0).then_some(is_within)
    };
    // SAFETY: the caller's condition is the same.
    unsafe { release_debts(|lists| take_debts(lists, Kind::Heap, choose)) };
}

/// # Safety
///
/// No call is using the values of the debts that `take` gives.
unsafe fn release_debts(take: impl FnOnce(&Lists) -> Debts) {
    if !is_frozen() {
        let debts = lists::edit(|lists| {
            if entry::is_any_unnoticed() {
                lists.take_off_ended(true);
            }
            take(lists)
        });
        // SAFETY: the caller's condition is the same.
        unsafe { debts.release() };
    }
}

fn take_debts(lists: &Lists, kind: Kind, choose: impl FnMut(&Entry) -> Option<bool>) -> Debts {
    let taken = Debts::new();
    lists.debts(kind).take(&taken, choose);
    taken
}

/// Releases the debts that are due, of a kind that the caller is entering. So a handler,
/// which begins no real-time scope, drops no queue.
#[cold]
fn release_due(kind: Kind) {
    let take = |lists: &Lists| take_debts(lists, kind, |debt| lists.is_due(debt).then_some(true));
    // SAFETY: no call is using the value of a debt that is due.
    unsafe { lists::edit(take).release() };
}

/// Gives the calling thread the entries that its next few frames will need.
pub(super) fn prepare_thread() {
    if !is_frozen() {
        lists::edit(Lists::prepare);
    }
}

/// One stay in a heap, an arena or a scope. Dropping it ends the stay.
pub(crate) struct Frame(Stay);

enum Stay {
    Listed(Kind, &'static Entry),
    /// In a handler that found the thread frozen. It cannot suspend, so it saves what it replaces.
    Nested {
        _saved: Saved,
    },
}

/// Puts back the thread's words when dropped.
struct Saved {
    default: *const HeapCore,
    scope: *const (),
    #[cfg(tenure_model)]
    beneath: *const HeapCore,
}

impl Saved {
    #[cold]
    fn new() -> Self {
        Self {
            default: default::get(),
            scope: scope::word::get(),
            #[cfg(tenure_model)]
            beneath: beneath::get(),
        }
    }
}

impl Drop for Saved {
    #[cold]
    fn drop(&mut self) {
        default::set(self.default);
        scope::word::set(self.scope);
        #[cfg(tenure_model)]
        beneath::set(self.beneath);
    }
}

impl Frame {
    /// Makes a heap or an arena the default.
    ///
    /// # Safety
    ///
    /// The heap has a handle until the frame is dropped. If it is an arena's, this thread has
    /// the arena, and no other thread uses its cursors unless this frame has ended here.
    pub(crate) unsafe fn of_heap(heap: &'static HeapCore) -> Self {
        if is_frozen() {
            let saved = Saved::new();
            #[cfg(tenure_model)]
            beneath::set(innermost_heap());
            default::set(heap);
            return Self(Stay::Nested { _saved: saved });
        }
        let kind = if heap.is_arena() {
            Kind::Arena
        } else {
            Kind::Heap
        };
        // A handler must not ask std, whose thread-locals may allocate.
        let diverts_panics = Scope::current() != Scope::Signal && !std::thread::panicking();
        let value = ptr::from_ref(heap).cast();
        Self::listed(kind, value, Some(&HEAP_KEEPER), diverts_panics)
    }

    /// Makes `scope` the thread's scope.
    ///
    /// # Safety
    ///
    /// A real-time scope's queue lives until the frame is dropped, and `keeper` can hold it.
    pub(crate) unsafe fn of_scope(scope: Scope, keeper: Option<&'static Keeper>) -> Self {
        if is_frozen() {
            let saved = Saved::new();
            scope::word::set(scope.as_word());
            return Self(Stay::Nested { _saved: saved });
        }
        Self::listed(Kind::Scope, scope.as_word(), keeper, false)
    }

    /// Begins a signal scope.
    pub(crate) fn of_signal_scope() -> Self {
        // SAFETY: it has no queue.
        unsafe { Self::of_scope(Scope::Signal, None) }
    }

    #[inline(always)]
    fn listed(
        kind: Kind,
        value: *const (),
        keeper: Option<&'static Keeper>,
        diverts_panics: bool,
    ) -> Self {
        review();
        let fill = |entry: &Entry| {
            entry.value.set(value.cast_mut().cast());
            entry.keeper.set(keeper);
            entry.diverts_panics.set(diverts_panics);
        };
        if keeper.is_some() && lists::has_due_debt(kind) && Scope::current().is_normal() {
            release_due(kind);
        }
        let entry = lists::edit(|lists| lists.push(kind, fill));
        Self(Stay::Listed(kind, entry))
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        let Stay::Listed(kind, entry) = self.0 else {
            return;
        };
        if entry.thread.get() != ThreadId::current().get() || !entry.is_open() {
            // SAFETY: the frame's maker keeps the value alive until now.
            return unsafe { end_abroad(kind, entry) };
        }
        lists::edit(|lists| {
            lists.end(kind, entry);
            // What lay beneath may have ended meanwhile, and the fast paths would not know.
            if entry::is_any_unnoticed() {
                lists.review();
            }
        });
    }
}

/// Ends an entry, and makes its thread notice.
///
/// # Safety
///
/// As for [`Entry::end_abroad`].
#[cold]
unsafe fn end_abroad(kind: Kind, entry: &'static Entry) {
    let heap = NonNull::new(entry.value.get().cast::<HeapCore>());
    // SAFETY: the caller's conditions are the same, and it keeps a heap alive throughout.
    unsafe {
        scope::review_before_use(review);
        entry.end_abroad();
        match (kind, heap) {
            (Kind::Heap, Some(heap)) => _ = sweep::all(heap.as_ref()),
            (Kind::Arena, Some(heap)) => _ = heap.as_ref().gate.fetch_or(bar::DESERTED, Relaxed),
            _ => {}
        }
    }
}

/// Runs `body` with the library heap as the default, so that what other crates
/// allocate on our behalf lands there. `body` runs no user's code, so no fiber suspends in it.
#[inline]
pub(crate) fn in_library<R>(body: impl FnOnce() -> R) -> R {
    struct Restore(*const HeapCore, *const ());

    impl Drop for Restore {
        #[inline(always)]
        fn drop(&mut self) {
            default::set(self.0);
            frozen::set(self.1);
        }
    }

    let was_frozen = frozen::get();
    frozen::set(ptr::dangling());
    let _restore = Restore(default::get(), was_frozen);
    default::set(&LIBRARY);
    body()
}
