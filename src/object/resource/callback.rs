//! A closure that C holds. It is an object of its own, and the context is its header's address.
//!
//! The object keeps its one handle until it is finalized. So to release it is to close it, and a
//! run of the closure is a borrower. It lies in the library heap, where no `finalize_all` finds it.

use core::any::type_name;
use core::ffi::c_void;
use core::mem::ManuallyDrop;
use core::ptr::NonNull;

use super::call::{Entered, Rule};
use super::panics::catch;
use crate::heap::{self, AllocError};
use crate::object::create::{Draft, Plan};
use crate::object::extras::Tie;
use crate::object::failure::{Caught, guarded};
use crate::object::handle::Object;
use crate::object::header::{Header, Payload, Raw};

/// A closure, and the rule of its host.
struct Closure<F>(F, Rule);

impl<F> Payload for Closure<F> {
    fn type_name() -> &'static str {
        type_name::<F>()
    }

    unsafe fn finalize(this: NonNull<Self>, _moved_out: bool) -> Option<Caught> {
        // SAFETY: this is the end of the context's handle. The finalization keeps the block.
        unsafe {
            let header = this.byte_sub(Header::offset_of::<Self>());
            drop(ManuallyDrop::into_inner(handle(header.cast())));
            guarded(|| this.drop_in_place())
        }
    }
}

/// # Safety
///
/// `context` came from [`Entered::callback`], and has not been finalized.
unsafe fn handle(context: NonNull<c_void>) -> ManuallyDrop<Object> {
    // SAFETY: the context stands for one handle.
    ManuallyDrop::new(unsafe { Object::from_raw(Raw::new(context.cast())) })
}

impl Entered<'_> {
    /// Keeps `closure` until [`release`], or until this call's object has been closed with no error.
    ///
    /// # Safety
    ///
    /// Any thread that may finalize this call's object may drop `closure`. `rule` is that object's.
    pub(crate) unsafe fn callback<F>(
        self,
        rule: Rule,
        closure: F,
    ) -> Result<NonNull<c_void>, AllocError> {
        let host = self.object.raw();
        // SAFETY: the call keeps the ties of the host, which is a member. The tie keeps its block.
        unsafe {
            let plan = Plan {
                owner: host.owner().cloned(),
                parents: 1,
                ..Plan::default()
            };
            let mut draft = Draft::<Closure<F>>::with_extras(heap::library().core(), 0, &plan)?;
            let roster = &host.member().unwrap_unchecked().callbacks;
            draft.add_seat(Some(roster), Tie::Host(self.object.downgrade()));
            draft.payload().write(Closure(closure, rule));
            Ok(ManuallyDrop::new(draft.publish()).raw().as_ptr().cast())
        }
    }
}

/// Calls `body` with the closure. If it `may_reenter`, it may make calls on the host's family.
///
/// # Safety
///
/// `context` came from [`Entered::callback`] with an `F`, has not been released, and may be used here.
pub(crate) unsafe fn invoke<F, R>(
    context: NonNull<c_void>,
    may_reenter: bool,
    body: impl FnOnce(&F) -> R,
) -> Option<R> {
    // SAFETY: the context is live, and the borrow keeps the closure and the ties.
    catch(|| unsafe {
        let handle = handle(context);
        let _running = handle.borrow().ok()?;
        let Closure(closure, rule) = handle.payload::<Closure<F>>().as_ref();
        let run = || body(closure);
        match handle.raw().host().and_then(Raw::monitor) {
            Some(monitor) if may_reenter && rule.locks_calls() => Some(monitor.allow_reentry(run)),
            _ => Some(run()),
        }
    })?
}

/// # Safety
///
/// `context` came from [`Entered::callback`], and has not been released.
pub(crate) unsafe fn release(context: NonNull<c_void>) {
    // SAFETY: the context is live. Closing ends its handle, so we use another.
    unsafe { handle(context) }.share().close(None);
}
