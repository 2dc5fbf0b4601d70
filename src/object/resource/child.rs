//! Making a resource, by itself or as the child of a call.

use core::iter;

use super::call::{Entered, Rule};
use super::lone::LoneBlock;
use super::member::Member;
use super::monitor::Sharing;
use crate::heap::{self, AllocError, HeapCore};
use crate::object::create::{Draft, Plan, discard};
use crate::object::error::Refusal;
use crate::object::extras::Tie;
use crate::object::handle::Object;
use crate::object::header::Payload;
use crate::object::queue::own;

impl Rule {
    /// Completes the plan of a resource that shares no parent's monitor.
    #[inline]
    pub(crate) fn complete(self, plan: Plan<'_>) -> Plan<'_> {
        match self {
            Self::Shared => plan,
            Self::Serial => Plan {
                monitor: Some(Sharing::AnyThread),
                ..plan
            },
            Self::Local => Plan {
                monitor: Some(Sharing::ThisThread),
                owner: Some(own::queue()),
                ends_with_owner: true,
                ..plan
            },
        }
    }
}

impl Entered<'_> {
    /// Makes a resource with the rule `child`, in the default heap. A failure finalizes the payload.
    /// If a parent has been closed meanwhile, so is the result. The payload is made last, so that
    /// it goes straight into its block.
    ///
    /// # Safety
    ///
    /// `parent` is the rule of this call's object, and if it is `Local` so is `child`. The payload
    /// starts with a new `Member`, and may be finalized on any thread that `child` allows.
    #[inline]
    #[track_caller]
    pub(crate) unsafe fn child<P: Payload>(
        self,
        parent: Rule,
        child: Rule,
        payload: impl FnOnce() -> P,
    ) -> Result<Object, AllocError> {
        // A `Local` child closes with a `Local` parent, and so needs no seat with its owner.
        let is_lone = parent != Rule::Shared
            && (child != Rule::Local || parent == Rule::Local)
            && self.partner.is_none();
        // SAFETY: the default heap's handle is alive, and the other conditions are our own.
        unsafe {
            let block = is_lone.then(|| LoneBlock::<P>::alloc()).flatten();
            match block {
                Some(block) => Ok(self.born(block.fill(self, child == Rule::Local, payload))),
                None => self.any_child(parent, child, payload()),
            }
        }
    }

    /// Closes a new child if a parent's closer may have missed it.
    #[inline(always)]
    fn born(self, child: Object) -> Object {
        if self.object.is_closed() || self.partner.is_some_and(|(other, _)| other.is_closed()) {
            child.close(None);
        }
        child
    }

    /// # Safety
    ///
    /// As for [`Self::child`].
    #[inline(never)]
    #[track_caller]
    unsafe fn any_child<P: Payload>(
        self,
        parent: Rule,
        child: Rule,
        payload: P,
    ) -> Result<Object, AllocError> {
        let heap = heap::default_core();
        let mut plan = child.complete(Plan {
            parents: 1 + usize::from(self.partner.is_some()),
            ..Plan::default()
        });
        // SAFETY: the default heap's handle is alive, and the other conditions are our own.
        unsafe {
            if parent != Rule::Shared {
                plan.ends_with_owner &= parent != Rule::Local;
                return Ok(self.born(self.listed_child(heap, &plan, payload)?));
            }
            match Object::assemble(heap, plan, iter::once(Some(self.hold())), payload, None)? {
                (_, Some(Refusal::Alloc(error))) => Err(error),
                (object, _) => Ok(object),
            }
        }
    }

    /// Makes a child that shares the monitor, which this call holds.
    ///
    /// # Safety
    ///
    /// As for [`Self::child`], and a handle of `heap` is alive.
    #[track_caller]
    unsafe fn listed_child<P: Payload>(
        self,
        heap: &'static HeapCore,
        plan: &Plan<'_>,
        payload: P,
    ) -> Result<Object, AllocError> {
        // SAFETY: the plan leaves room for the parents, whose monitors we hold. The object is in
        // their lists before a closer that finds it in a roster can get its monitor.
        unsafe {
            let mut draft = match Draft::<P>::with_extras(heap, 0, plan) {
                Ok(draft) => draft,
                Err(error) => {
                    discard(payload, None);
                    return Err(error);
                }
            };
            draft.payload().write(payload);
            let member = draft.payload().cast::<Member>().as_mut();
            draft.add_seat(None, Tie::Parent(self.hold()));
            if let Some((object, joined)) = self.partner {
                let partner = Self { object, ..self };
                draft.add_seat(None, Tie::Parent(partner.hold()));
                member.own_monitor(joined.share());
            } else {
                member.inherit_monitor(self.object.raw().monitor().unwrap_unchecked());
            }
            let object = draft.publish();
            object.raw().join_parents();
            Ok(object)
        }
    }
}
