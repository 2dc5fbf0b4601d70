//! The short cuts for a lone child: one with a single parent, whose monitor it shares, and in no roster.
//!
//! Its block has a fixed layout. If its last handle finds no mark on it and the monitor free, it
//! ends with no job and no write to its header. Otherwise it ends like any other object.

use core::alloc::Layout;
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;

use super::admission::unlock_parts;
use super::call::Entered;
use super::member::Member;
use crate::heap::{self, HeapCore, Home};
use crate::object::extras::{Extras, Tie};
use crate::object::failure::{Caught, FinalizeError};
use crate::object::handle::{Hold, Object};
use crate::object::header::{Header, Payload, Raw, VTableOf};
use crate::object::queue::own;
use crate::object::roster::Seat;
use crate::object::state::State;
use crate::object::teardown::{postponing, try_postpone};
use crate::object::{audit, wait};

/// The layout that any object with one seat has, if its payload needs no more alignment.
#[repr(C)]
struct Lone<P> {
    seat: Seat,
    extras: Extras,
    header: Header,
    payload: P,
}

/// An empty block for a lone child.
pub(super) struct LoneBlock<P>(NonNull<u8>, Home, PhantomData<P>);

impl<P: Payload> LoneBlock<P> {
    const LAYOUT: Layout = Layout::new::<Lone<P>>();

    /// Gives `None` if the default heap is tracked, or has no room.
    #[inline(always)]
    pub(super) fn alloc() -> Option<Self> {
        let untracked = |heap: &'static HeapCore| Some(heap).filter(|heap| !heap.is_tracked());
        let at_hand = untracked(heap::unreviewed_default());
        let (block, home) = match at_hand.and_then(|heap| heap.try_alloc_object(Self::LAYOUT)) {
            Some(found) => found,
            None => Self::alloc_slowly(untracked(heap::default_core())?)?,
        };
        Some(Self(block, home, PhantomData))
    }

    #[cold]
    #[inline(never)]
    fn alloc_slowly(default: &'static HeapCore) -> Option<(NonNull<u8>, Home)> {
        // SAFETY: the default heap's handle is alive, and so is the new block.
        unsafe {
            let block = default.alloc_object(Self::LAYOUT).ok()?;
            Some((block, heap::home_of(block)))
        }
    }

    /// # Safety
    ///
    /// `parent` holds its object's monitor. The payload starts with a new `Member`, and may be
    /// finalized on any thread unless it `is_local`.
    #[inline(always)]
    #[track_caller]
    pub(super) unsafe fn fill(
        self,
        parent: Entered<'_>,
        is_local: bool,
        payload: impl FnOnce() -> P,
    ) -> Object {
        let Self(block, home, _) = self;
        let lone = block.cast::<Lone<P>>().as_ptr();
        let (tie, owner) = (Tie::Parent(parent.hold()), is_local.then(own::queue));
        let mut extras = Extras::new(block, owner);
        extras.seats = 1;
        let state = State::HANDLE | State::TIED;
        // SAFETY: the block is ours, and the parent is a member whose list we may change.
        unsafe {
            let family = parent.object.payload::<Member>().as_ref();
            let object = Raw::new(NonNull::new_unchecked(&raw mut (*lone).header));
            lone.write(Lone {
                seat: Seat::new(None, object, tie),
                extras,
                header: Header::new(state, VTableOf::<P>::LONE_CHILD, home),
                payload: payload(),
            });
            let member = object.payload::<Member>().as_mut();
            member.inherit_monitor(family.monitor().unwrap_unchecked());
            audit::note_created(object);
            family.children.append(&(*lone).seat);
            Object::first(object)
        }
    }
}

/// Returns false, having done nothing, unless the child can be closed here and now.
///
/// # Safety
///
/// [`LoneBlock`] made the object, whose state was `seen`: with no handle but the caller's, and no
/// mark but `VIEWED`. After a success the caller's handle has gone.
pub(in crate::object) unsafe fn try_end<P: Payload>(object: Raw, seen: State) -> bool {
    // SAFETY: only a holder of the monitor can reach the object. It has a monitor and a parent.
    unsafe {
        let block = object.as_ptr().byte_sub(Extras::size_with(1));
        let lone = block.cast::<Lone<P>>().as_ptr();
        let (seat, owner) = (&raw const (*lone).seat, &raw const (*lone).extras.owner);
        let monitor = object
            .payload::<Member>()
            .as_ref()
            .monitor()
            .unwrap_unchecked();
        if monitor.is_another_threads() {
            return false;
        }
        let Some(level) = try_postpone().filter(|_| monitor.try_lock()) else {
            return false;
        };
        // The parent's closer may have had the monitor first, and taken a handle.
        if object.state().load(Relaxed) != seen
            || (*owner)
                .as_ref()
                .is_some_and(|owner| !owner.is_this_threads())
        {
            unlock_parts(monitor.parts(), true);
            return false;
        }
        if let Some(caught) = P::finalize(object.payload(), false) {
            report(object, caught);
        }
        let Tie::Parent(parent) = ptr::read(&(*seat).tie) else {
            core::hint::unreachable_unchecked()
        };
        (parent.object().payload::<Member>().as_ref().children).remove(&*seat);
        if !monitor.try_unlock() {
            unlock_parts(monitor.parts(), true);
        }
        drop(ManuallyDrop::into_inner(ptr::read(owner)));
        object.free_to_home(block.cast());
        match level.is_idle() {
            true => drop((parent, level)),
            false => release_after(level, parent),
        }
    }
    true
}

/// An object releases its parent only after the work that it caused.
#[cold]
#[inline(never)]
fn release_after<L>(level: L, parent: Hold) {
    drop(level);
    postponing(|| drop(parent));
}

/// # Safety
///
/// The caller is finalizing the object.
#[cold]
#[inline(never)]
unsafe fn report(object: Raw, caught: Caught) {
    let mut errors = FinalizeError::new(None);
    errors.push(caught, None, object.type_name());
    // SAFETY: the condition is our own.
    unsafe { wait::deliver(object, errors, None) };
}
