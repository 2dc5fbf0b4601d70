//! What an allocation asks for, beside its layout.

/// Who a block is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Plain,
    /// A heap object, which `destroy` must not pull away.
    Object,
    /// `Tenure`, whose users do not know which heap they are in.
    Global,
    /// A request that can wait, and so has not failed when it meets a bound.
    Awaited,
}

/// Whether a caller has a handle to the heap, or only a live block in it.
///
/// Without a handle, its call may be the last that ever reaches the heap.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Handle,
    Block,
}

#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub(crate) purpose: Purpose,
    pub(crate) is_zeroed: bool,
    pub(crate) access: Access,
}

/// A request that is known at compile time, so that even a path behind a call need not test it.
pub(crate) trait Fixed {
    const REQUEST: Request;
}

pub(crate) struct Plain;
pub(crate) struct Object;
pub(crate) struct Global;
pub(crate) struct Zeroed<F>(F);

const fn with_handle(purpose: Purpose) -> Request {
    Request {
        purpose,
        is_zeroed: false,
        access: Access::Handle,
    }
}

impl Fixed for Plain {
    const REQUEST: Request = with_handle(Purpose::Plain);
}

impl Fixed for Object {
    const REQUEST: Request = with_handle(Purpose::Object);
}

impl Fixed for Global {
    const REQUEST: Request = with_handle(Purpose::Global);
}

impl<F: Fixed> Fixed for Zeroed<F> {
    const REQUEST: Request = Request {
        is_zeroed: true,
        ..F::REQUEST
    };
}
