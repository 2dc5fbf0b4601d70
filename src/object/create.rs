//! Making an object.

use core::alloc::Layout;
use core::marker::PhantomData;
use core::mem::{self, ManuallyDrop};
use core::ptr::NonNull;
use std::sync::Arc;

use super::error::Refusal;
use super::extras::{Extras, Tie};
use super::handle::{Hold, Object};
use super::header::{Header, Payload, Raw, VTableOf};
use super::queue::QueueCore;
use super::resource::{Member, Sharing};
use super::roster::{Roster, Seat};
use super::roster::{exit, tracker};
use super::state::{AtomicState, State};
use super::{audit, teardown};
use crate::heap::{self, AllocCause, AllocError, HeapCore, Home};
use crate::os::process_id;
use crate::sync::global;

/// The extras that an object is to have.
#[derive(Clone, Default)]
pub(crate) struct Plan<'a> {
    pub(crate) label: Option<&'static str>,
    pub(crate) queue: Option<&'a Arc<QueueCore>>,
    /// Whether the queue finalizes the object when it is dropped.
    pub(crate) owned_by_queue: bool,
    /// The queue of the only thread that may finalize the object.
    pub(crate) owner: Option<Arc<QueueCore>>,
    /// Whether that thread closes the object as it exits. If not, a parent does.
    pub(crate) ends_with_owner: bool,
    /// The kind of a new monitor, for a payload that starts with a `Member`.
    pub(crate) monitor: Option<Sharing>,
    pub(crate) at_exit: bool,
    /// How many seats the caller adds.
    pub(crate) parents: usize,
}

impl Plan<'_> {
    fn is_tied(&self) -> bool {
        self.queue.is_some() || self.owner.is_some() || self.at_exit || self.parents > 0
    }
}

/// A block with a header and room for a `P`, which no other thread can see yet.
pub(crate) struct Draft<P> {
    object: Raw,
    has_extras: bool,
    payload: PhantomData<P>,
}

/// The layout of `before` bytes, a header, a `P` and `tail` bytes, and the header's offset in it.
#[inline]
fn layout_of<P>(before: usize, tail: usize) -> Result<(Layout, usize), AllocError> {
    let align = align_of::<P>().max(align_of::<Header>());
    let offset = before.next_multiple_of(align);
    let size = (offset + Header::offset_of::<P>() + size_of::<P>()).saturating_add(tail);
    match Layout::from_size_align(size, align) {
        Ok(layout) => Ok((layout, offset)),
        Err(_) => Err(AllocError::from(AllocCause::TooLarge)),
    }
}

#[inline]
fn first_state(counts: State, has_extras: bool) -> State {
    if has_extras {
        counts | State::TIED
    } else {
        counts
    }
}

impl<P: Payload> Draft<P> {
    /// An object with no extras but what its heap asks for, and `tail` bytes after the `P`.
    ///
    /// # Safety
    ///
    /// A handle of `heap` is alive.
    #[inline(always)]
    #[track_caller]
    pub(crate) unsafe fn new(heap: &'static HeapCore, tail: usize) -> Result<Self, AllocError> {
        match Self::try_new(heap, tail) {
            Some(draft) => Ok(draft),
            // SAFETY: the condition is our own.
            None => unsafe { Self::new_slowly(heap, tail) },
        }
    }

    /// Like [`Self::new`], if the heap asks for no extras and this thread has a block of it at hand.
    #[inline(always)]
    pub(crate) fn try_new(heap: &'static HeapCore, tail: usize) -> Option<Self> {
        let (layout, _) = layout_of::<P>(0, tail)
            .ok()
            .filter(|_| !heap.is_tracked())?;
        let (block, home) = heap.try_alloc_object(layout)?;
        // SAFETY: the block starts with room for a header.
        Some(unsafe { Self::at(block.cast(), false, home) })
    }

    /// # Safety
    ///
    /// A handle of `heap` is alive.
    #[cold]
    #[inline(never)]
    #[track_caller]
    pub(crate) unsafe fn new_slowly(
        heap: &'static HeapCore,
        tail: usize,
    ) -> Result<Self, AllocError> {
        // SAFETY: a handle is alive, and the block starts with room for a header.
        unsafe {
            if heap.is_tracked() {
                return Self::with_extras(heap, tail, &Plan::default());
            }
            let block = heap.alloc_object(layout_of::<P>(0, tail)?.0)?;
            Ok(Self::at(block.cast(), false, heap::home_of(block)))
        }
    }

    /// # Safety
    ///
    /// `header` is in a new block, with room for the payload. `home` is the block's, or none.
    #[inline]
    unsafe fn at(header: NonNull<Header>, has_extras: bool, home: Home) -> Self {
        let state = first_state(State::HANDLE, has_extras);
        let vtable = if has_extras {
            VTableOf::<P>::WITH_EXTRAS
        } else {
            VTableOf::<P>::BARE
        };
        // SAFETY: the block is ours.
        let object = unsafe {
            header.write(Header::new(state, vtable, home));
            Raw::new(header)
        };
        audit::note_created(object);
        Self {
            object,
            has_extras,
            payload: PhantomData,
        }
    }

    /// Leaves room for the plan's parents, and takes every other seat.
    ///
    /// # Safety
    ///
    /// A handle of `heap` is alive.
    #[inline(never)]
    #[track_caller]
    pub(super) unsafe fn with_extras(
        heap: &'static HeapCore,
        tail: usize,
        plan: &Plan<'_>,
    ) -> Result<Self, AllocError> {
        let tracker = heap.is_tracked().then(|| tracker::of(heap)).transpose()?;
        let queue = plan.queue.filter(|_| plan.owned_by_queue);
        let owner = plan.owner.as_ref().filter(|_| plan.ends_with_owner);
        let seats = [
            tracker.map(|roster| (roster, Tie::Tracker)),
            queue.map(|queue| (&queue.built, Tie::Queue)),
            owner.map(|owner| (&owner.built, Tie::Queue)),
            plan.at_exit.then(|| {
                let process = process_id();
                (exit::roster(), Tie::AtExit { process })
            }),
        ];
        let count = plan.parents + seats.iter().flatten().count();
        let (layout, offset) = layout_of::<P>(Extras::size_with(count), tail)?;
        // SAFETY: a handle is alive, the layout has room for all that is written, and each tie
        // keeps its roster.
        unsafe {
            let block = heap.alloc_object(layout)?;
            let header = block.add(offset);
            header.cast::<Extras>().sub(1).write(Extras {
                label: plan.label,
                queue: ManuallyDrop::new(plan.queue.cloned()),
                is_tied: P::IS_MEMBER || plan.is_tied(),
                ..Extras::new(block, plan.owner.clone())
            });
            let mut draft = Self::at(header.cast(), true, Home::none());
            for (roster, tie) in seats.into_iter().flatten() {
                draft.add_seat(Some(roster), tie);
            }
            Ok(draft)
        }
    }

    /// # Safety
    ///
    /// The block has room for one more seat, and `tie` keeps `roster` alive.
    #[inline]
    pub(super) unsafe fn add_seat(&mut self, roster: Option<&Roster>, tie: Tie) {
        // SAFETY: the block is ours alone, and seats grow down from the extras.
        unsafe {
            let mut extras = self.object.as_ptr().cast::<Extras>().sub(1);
            extras.as_mut().seats += 1;
            let seat = extras.cast::<Seat>().sub(extras.as_ref().seats);
            seat.write(Seat::new(roster, self.object, tie));
        }
    }

    #[inline]
    pub(crate) fn payload(&self) -> NonNull<P> {
        self.object.payload()
    }

    /// # Safety
    ///
    /// The payload is initialized, and may be finalized on any thread that the owner allows.
    /// An object with several seats is borrowed: whoever finds it in the first roster
    /// may close it, and it must not be finalized before it has joined the last.
    #[inline]
    pub(crate) unsafe fn publish(self) -> Object {
        let (object, has_extras) = (self.object, self.has_extras);
        mem::forget(self);
        // SAFETY: the object is complete, and its header counts this handle.
        unsafe {
            if has_extras {
                object.join_rosters();
            }
            Object::first(object)
        }
    }

    /// Publishes an object that is borrowed from the start, so that no closer can end it yet.
    ///
    /// # Safety
    ///
    /// The payload is as for [`publish`](Self::publish).
    #[inline]
    pub(crate) unsafe fn publish_held(self) -> Hold {
        let state = AtomicState::new(first_state(State::HOLD, self.has_extras));
        // SAFETY: the header is still ours alone, and then counts the borrow.
        unsafe {
            (&raw mut (*self.object.as_ptr().as_ptr()).state).write(state);
            Hold::from_counted(self.publish())
        }
    }
}

impl<P> Drop for Draft<P> {
    fn drop(&mut self) {
        // SAFETY: nobody else has seen the object.
        unsafe {
            self.object.release_ties();
            self.object.free_draft(self.object.block());
        }
    }
}

impl Object {
    /// Makes an object as planned. A failure finalizes the payload.
    ///
    /// `parents` gives `None` for a parent whose finalizers are due. `refusal` is a
    /// failure that the caller has already met.
    ///
    /// # Safety
    ///
    /// A handle of `heap` is alive, `parents` has at most `plan.parents` items,
    /// and the payload may be finalized here or on any thread that the owner allows.
    #[track_caller]
    pub(crate) unsafe fn build<P: Payload>(
        heap: &'static HeapCore,
        plan: Plan<'_>,
        parents: impl Iterator<Item = Option<Hold>>,
        payload: P,
        refusal: Option<Refusal>,
    ) -> Result<Self, Refusal> {
        // SAFETY: the conditions are our own.
        match unsafe { Self::assemble(heap, plan, parents, payload, refusal) }? {
            (object, None) => Ok(object),
            (_, Some(refusal)) => Err(refusal),
        }
    }

    /// Like [`Self::build`], but also returns an object that was refused, and so is closed.
    #[track_caller]
    pub(super) unsafe fn assemble<P: Payload>(
        heap: &'static HeapCore,
        mut plan: Plan<'_>,
        parents: impl Iterator<Item = Option<Hold>>,
        payload: P,
        mut refusal: Option<Refusal>,
    ) -> Result<(Self, Option<Refusal>), AllocError> {
        let is_tied = P::IS_MEMBER || plan.is_tied();
        if plan.at_exit {
            if let Err(cause) = exit::install_hook() {
                plan.at_exit = false;
                refusal = Some(cause);
            }
        }
        // SAFETY: a handle of each heap is alive.
        let drafted = unsafe {
            let first = if is_tied || plan.label.is_some() {
                Draft::with_extras(heap, 0, &plan)
            } else {
                Draft::new(heap, 0)
            };
            match first {
                // Only an object can be posted, or keep its parents waiting.
                Err(error) if is_tied || !teardown::may_run_now() => {
                    refusal = Some(error.into());
                    Draft::with_extras(heap::library().core(), 0, &plan).or(Err(error))
                }
                first => first,
            }
        };
        let mut draft = match drafted {
            Ok(draft) => draft,
            Err(error) => {
                while_holding(parents, || discard(payload, plan.label));
                return Err(error);
            }
        };
        for parent in parents {
            let Some(parent) = parent else {
                refusal = Some(Refusal::Closed);
                continue;
            };
            let roster = NonNull::from(match parent.offspring() {
                Ok(offspring) => &offspring.children,
                Err(error) => {
                    refusal = Some(error.into());
                    no_offspring()
                }
            });
            // SAFETY: the plan left room, and the roster is static or the hold keeps it.
            unsafe { draft.add_seat(Some(roster.as_ref()), Tie::Parent(parent)) };
        }
        // SAFETY: the block has room for the payload, which the caller vouches for. With no
        // ties, only a tracked heap gives the object a seat.
        let (object, is_orphan) = unsafe {
            draft.payload().write(payload);
            if let Some(sharing) = plan.monitor {
                let member = draft.payload().cast::<Member>().as_mut();
                refusal = refusal.or(member.make_monitor(sharing).err().map(Refusal::from));
            }
            if is_tied {
                let hold = draft.publish_held();
                let mut seats = hold.object().raw().seats().iter();
                let is_orphan = seats
                    .any(|seat| matches!(&seat.tie, Tie::Parent(parent) if parent.missed_child()));
                (hold.into_object(), is_orphan)
            } else {
                (draft.publish(), false)
            }
        };
        let refusal = refusal.or(is_orphan.then_some(Refusal::Closed));
        if refusal.is_some() {
            object.close(None);
        }
        Ok((object, refusal))
    }
}

/// Seats the children of parents that the system had no memory to give an `Offspring`. They are
/// refused, so nobody needs to find them.
fn no_offspring() -> &'static Roster {
    global! {
        static ROSTER: Roster = Roster::new();
    }
    &ROSTER
}

/// Runs `body` while every item is alive, without allocating.
fn while_holding<T>(mut items: impl Iterator<Item = T>, body: impl FnOnce()) {
    match items.next() {
        Some(_item) => while_holding(items, body),
        None => body(),
    }
}

/// Finalizes a payload that its heap had no room for, when and where a last drop would.
///
/// # Safety
///
/// The payload may be finalized on any thread.
#[cold]
pub(crate) unsafe fn abandon<P: Payload>(payload: P) {
    // SAFETY: the library heap's handle is never dropped, and the draft has room for the payload.
    unsafe {
        let draft = (!teardown::may_run_now()).then(|| Draft::<P>::new(heap::library().core(), 0));
        match draft {
            Some(Ok(draft)) => {
                draft.payload().write(payload);
                drop(draft.publish());
            }
            _ => discard(payload, None),
        }
    }
}

/// Finalizes, here and now, a payload that no object could be made for.
#[cold]
pub(super) fn discard<P: Payload>(payload: P, label: Option<&'static str>) {
    let mut payload = ManuallyDrop::new(payload);
    // SAFETY: the payload is ours, and is not used again.
    if let Some(caught) = unsafe { P::finalize(NonNull::from(&mut *payload), false) } {
        caught.report(label, P::type_name());
    }
}
