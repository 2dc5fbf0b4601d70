//! The layout of an object's block: `[seats, extras] header, payload`.

use core::marker::PhantomData;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{AcqRel, Relaxed};

use super::extras::Extras;
use super::failure::Caught;
use super::job::{Job, Step};
use super::registry::Registry;
use super::resource::{self, Member};
use super::state::{AtomicState, State};
use super::{audit, teardown};
use crate::heap::{self, Home};
use crate::sync::{AtomicPtr, AtomicU32};

/// What follows the header: a value and its constructor's finalizer.
pub(crate) trait Payload: Sized {
    /// Whether [`finalize`](Self::finalize) has nothing to do.
    const IS_INERT: bool = false;
    /// Whether this is a length followed by that many bytes.
    const IS_BYTES: bool = false;
    /// Whether this starts with a [`Member`], and needs no more alignment.
    const IS_MEMBER: bool = false;

    /// The value's type, for reports.
    fn type_name() -> &'static str;

    /// Ends the value. If it was `moved_out`, releases only what surrounded it.
    ///
    /// # Safety
    ///
    /// `this` is initialized and not borrowed, and this is the only call.
    unsafe fn finalize(this: NonNull<Self>, moved_out: bool) -> Option<Caught>;

    /// Tells whoever sleeps on the value that the object has closed. Runs in
    /// normal code, perhaps twice, before any added finalizer. A last drop may
    /// skip it, so `finalize` must free everything by itself.
    ///
    /// # Safety
    ///
    /// `this` has not been finalized.
    unsafe fn on_close(_this: NonNull<Self>) {}
}

/// A [`Payload`] with its type erased.
pub(super) struct VTable {
    pub(super) finalize: Option<unsafe fn(Raw, bool) -> Option<Caught>>,
    pub(super) on_close: unsafe fn(Raw),
    /// The short cut for a lone child that only its parent can reach.
    pub(super) try_end_lone: Option<unsafe fn(Raw, State) -> bool>,
    pub(super) type_name: fn() -> &'static str,
    pub(super) is_bytes: bool,
    is_member: bool,
    /// Whether `Extras` precede the header.
    has_extras: bool,
}

pub(super) struct VTableOf<P>(PhantomData<P>);

impl<P: Payload> VTableOf<P> {
    pub(super) const WITH_EXTRAS: &'static VTable = &VTable {
        has_extras: true,
        ..*Self::BARE
    };

    pub(super) const LONE_CHILD: &'static VTable = &VTable {
        try_end_lone: Some(resource::try_end_lone::<P>),
        ..*Self::WITH_EXTRAS
    };

    pub(super) const BARE: &'static VTable = &VTable {
        finalize: if P::IS_INERT {
            None
        } else {
            Some(Self::finalize)
        },
        on_close: Self::on_close,
        try_end_lone: None,
        type_name: P::type_name,
        is_bytes: P::IS_BYTES,
        is_member: P::IS_MEMBER,
        has_extras: false,
    };

    unsafe fn finalize(object: Raw, moved_out: bool) -> Option<Caught> {
        // SAFETY: this table is `P`'s, and the caller meets the other conditions.
        unsafe { P::finalize(object.payload(), moved_out) }
    }

    unsafe fn on_close(object: Raw) {
        // SAFETY: this table is `P`'s, and the caller has not finalized the payload.
        unsafe { P::on_close(object.payload()) }
    }
}

#[repr(C)]
pub(super) struct Header {
    pub(super) state: AtomicState,
    pub(super) vtable: &'static VTable,
    pub(super) registry: Registry,
    /// The block's `Home` plus [`Self::HOME`], then the object's `Offspring` if it gets children,
    /// and in the end the next `Job` of a list.
    pub(super) link: AtomicPtr<()>,
    /// Who keeps the block: the handles together, the finalization until it
    /// is done, and each weak reference.
    pub(super) claims: AtomicU32,
    /// The borrowers of a closed object, above `UNCOUNTED` until the closer has counted them.
    pub(super) stragglers: AtomicU32,
}

#[cfg(not(tenure_model))]
const _: () = assert!(size_of::<Header>() <= 40);

impl Header {
    /// The claims on an open object that has no weak reference.
    pub(super) const OWN_CLAIMS: u32 = 2;
    pub(super) const UNCOUNTED: u32 = 1 << 31;
    pub(super) const HOME: usize = 1;

    #[inline]
    pub(super) fn new(state: State, vtable: &'static VTable, home: Home) -> Self {
        Self {
            state: AtomicState::new(state),
            vtable,
            registry: Registry::new(),
            link: AtomicPtr::new(home.into_raw().wrapping_add(Self::HOME).cast()),
            claims: AtomicU32::new(Self::OWN_CLAIMS),
            stragglers: AtomicU32::new(Self::UNCOUNTED),
        }
    }

    /// The distance from a header to its payload.
    pub(super) const fn offset_of<P>() -> usize {
        size_of::<Self>().next_multiple_of(align_of::<P>())
    }
}

/// A header's address, with the provenance of its whole block.
///
/// It counts nothing. Code uses one only while it has a claim on the block:
/// a handle, a weak reference, or a part in a finalization that is not done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Raw(NonNull<Header>);

// SAFETY: the header is atomics, and the payload is reached only by typed handles and finalization.
unsafe impl Send for Raw {}
// SAFETY: as for `Send`.
unsafe impl Sync for Raw {}

impl Raw {
    /// # Safety
    ///
    /// `header` is initialized, and the caller has a claim on its block.
    #[inline]
    pub(super) unsafe fn new(header: NonNull<Header>) -> Self {
        Self(header)
    }

    #[inline]
    pub(super) fn as_ptr(self) -> NonNull<Header> {
        self.0
    }

    #[inline]
    pub(super) fn header(&self) -> &Header {
        // SAFETY: our user has a claim on the block.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub(super) fn state(&self) -> &AtomicState {
        &self.header().state
    }

    /// Where the payload is, if it is a `P`.
    #[inline]
    pub(super) fn payload<P>(self) -> NonNull<P> {
        let payload = self.0.as_ptr().wrapping_byte_add(Header::offset_of::<P>());
        // SAFETY: blocks lie too far below the top of the address space for an offset to wrap.
        unsafe { NonNull::new_unchecked(payload.cast()) }
    }

    #[inline]
    pub(super) fn extras(&self) -> Option<&Extras> {
        let has_extras = self.header().vtable.has_extras;
        // SAFETY: the table says that `Extras` precede the header.
        has_extras.then(|| unsafe { self.0.cast::<Extras>().sub(1).as_ref() })
    }

    #[inline]
    pub(super) fn member<'a>(self) -> Option<&'a Member> {
        // SAFETY: the table says that a member starts the payload. It stays as long as the block.
        (self.header().vtable.is_member).then(|| unsafe { self.payload().as_ref() })
    }

    pub(super) fn label(self) -> Option<&'static str> {
        self.extras().and_then(|extras| extras.label)
    }

    pub(super) fn type_name(self) -> &'static str {
        (self.header().vtable.type_name)()
    }

    #[inline]
    pub(super) fn block(self) -> NonNull<u8> {
        self.extras().map_or(self.0.cast(), |extras| extras.block)
    }

    /// Gives up one claim. The last frees the block.
    ///
    /// # Safety
    ///
    /// The caller has that claim, and needs another to use the object again.
    pub(super) unsafe fn release_claim(self) {
        // ORDERING: AcqRel pairs with the other claims' releases, so the free follows
        // every use, and with the Acquire in `Object::try_into_sole`.
        if self.header().claims.fetch_sub(1, AcqRel) != 1 {
            return;
        }
        if self.header().registry.outcome().is_some() {
            // SAFETY: nobody else can reach the object. Dropping its errors runs a user's code.
            teardown::dispatch(unsafe { Job::new(self, Step::Free) }, None);
        } else {
            // SAFETY: that was the last claim.
            unsafe { self.free(self.block()) };
        }
    }

    /// # Safety
    ///
    /// `block` is the object's, and nothing uses either again.
    #[inline(always)]
    pub(super) unsafe fn free(self, block: NonNull<u8>) {
        // SAFETY: the conditions are our own.
        unsafe {
            if let Some(member) = self.member() {
                member.release_monitor();
            }
            self.free_draft(block);
        }
    }

    /// Like [`Self::free`], for a block whose payload may never have been written.
    #[inline(always)]
    pub(super) unsafe fn free_draft(self, block: NonNull<u8>) {
        audit::note_freed(self);
        // SAFETY: the block came from `alloc_object`.
        unsafe { heap::free_object(block) };
    }

    /// # Safety
    ///
    /// The object has no flag but `VIEWED`, and nothing uses it again.
    #[inline(always)]
    pub(super) unsafe fn free_plain(self) {
        // SAFETY: such an object starts its block.
        unsafe { self.free_to_home(self.0.cast()) };
    }

    /// # Safety
    ///
    /// `block` is the object's, and nothing uses either again. The object has been no job, has
    /// had no `Offspring`, and has no share in a monitor.
    #[inline(always)]
    pub(super) unsafe fn free_to_home(self, block: NonNull<u8>) {
        audit::note_freed(self);
        let link = self.header().link.load(Relaxed).cast::<u8>();
        // SAFETY: the link of such an object is still its home.
        unsafe { heap::free_object_to(block, Home::from_raw(link.wrapping_sub(Header::HOME))) };
    }
}
