//! What a resource's payload starts with.

use core::mem::ManuallyDrop;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;

use super::monitor::{Monitor, Share, Sharing};
use crate::heap::AllocError;
use crate::object::LibraryVec;
use crate::object::handle::Object;
use crate::object::header::Raw;
use crate::object::roster::{Roster, Seat, SeatList};
use crate::sync::{AtomicPtr, plain};

/// A resource's part in its family. It outlasts the value, until the block is freed.
pub(crate) struct Member {
    monitor: Option<NonNull<Monitor>>,
    /// Whether `monitor` is a share. Until a child ends, its parent's will do.
    has_share: plain::AtomicBool,
    /// The children that calls made under the monitor, which guards the list.
    pub(super) children: SeatList,
    pub(in crate::object) callbacks: Roster,
    /// The next job after this object's `CloseChildren`.
    pub(in crate::object) link: AtomicPtr<()>,
}

impl Member {
    /// A member with no monitor yet.
    #[inline]
    pub(crate) fn new() -> Self {
        Self {
            monitor: None,
            has_share: plain::AtomicBool::new(false),
            children: SeatList::new(),
            callbacks: Roster::new(),
            link: AtomicPtr::new(ptr::null_mut()),
        }
    }

    pub(in crate::object) fn make_monitor(&mut self, sharing: Sharing) -> Result<(), AllocError> {
        Share::new(sharing).map(|share| self.own_monitor(share))
    }

    pub(super) fn own_monitor(&mut self, share: Share) {
        self.monitor = Some(ManuallyDrop::new(share).0);
        *self.has_share.get_mut() = true;
    }

    /// # Safety
    ///
    /// `monitor` is that of the object's parent.
    #[inline]
    pub(super) unsafe fn inherit_monitor(&mut self, monitor: &Monitor) {
        self.monitor = Some(NonNull::from(monitor));
    }

    #[inline]
    pub(super) fn monitor(&self) -> Option<&Monitor> {
        // SAFETY: a share or the parent keeps it.
        self.monitor.map(|monitor| unsafe { monitor.as_ref() })
    }

    /// Must come before the object lets go of its parents, if a handle may outlive that.
    pub(in crate::object) fn share_monitor(&self) {
        if let Some(monitor) = self.monitor().filter(|_| !self.has_share.load(Relaxed)) {
            _ = ManuallyDrop::new(monitor.share());
            self.has_share.store(true, Relaxed);
        }
    }

    /// # Safety
    ///
    /// Nothing uses the member again.
    #[inline]
    pub(in crate::object) unsafe fn release_monitor(&self) {
        if self.has_share.load(Relaxed) {
            drop(self.monitor.map(Share));
        }
    }

    /// A handle of each listed child that nobody has begun to close, oldest first.
    ///
    /// # Safety
    ///
    /// The caller holds the monitor, if there is one.
    pub(in crate::object) unsafe fn open_children(&self) -> LibraryVec<Object> {
        self.children.collect(|seat| Object::upgrade(seat.object))
    }
}

impl Raw {
    #[inline]
    pub(in crate::object) fn monitor<'a>(self) -> Option<&'a Monitor> {
        self.member()?.monitor()
    }

    /// Calls `change` with each list of a parent's that the object has a seat for.
    ///
    /// # Safety
    ///
    /// The object has its ties, and the caller holds its monitor if it has one.
    #[inline]
    unsafe fn for_each_list(self, change: impl Fn(&SeatList, &Seat)) {
        // SAFETY: the object has its ties, and only a parent that is a member gives such a seat.
        unsafe {
            for seat in self.seats().iter().filter(|seat| seat.roster.is_none()) {
                let parent = seat.parent().unwrap_unchecked().payload::<Member>();
                change(&parent.as_ref().children, seat);
            }
        }
    }

    /// # Safety
    ///
    /// The object is new, and the caller holds its monitor.
    #[inline]
    pub(super) unsafe fn join_parents(self) {
        // SAFETY: the seats stay until `leave_parents`.
        unsafe { self.for_each_list(|list, seat| list.append(seat)) };
    }

    /// # Safety
    ///
    /// The caller is finalizing the object, and holds its monitor if it has one.
    #[inline]
    pub(in crate::object) unsafe fn leave_parents(self) {
        // SAFETY: the seats joined these lists at the start.
        unsafe { self.for_each_list(|list, seat| list.remove(seat)) };
    }
}
