//! What an allocation asks for, beside its layout.

/// Who a block is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Plain,
    /// A heap object, which `destroy` must not pull away.
    Object,
    /// `Tenure`, whose users do not know which heap they are in.
    Global,
}

/// Whether a caller has a handle to the heap, or only a live block in it.
///
/// Without a handle it must not bind a lane, for the heap's last sweep may be over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Handle,
    Block,
}

#[derive(Clone, Copy)]
pub(super) struct Order {
    pub(super) purpose: Purpose,
    pub(super) is_zeroed: bool,
    pub(super) access: Access,
}

/// An order that is known at compile time, so that even a path behind a call need not test it.
pub(super) trait Fixed {
    const ORDER: Order;
}

pub(super) struct Plain;
pub(super) struct Object;
pub(super) struct Global;
pub(super) struct Zeroed<F>(F);

const fn with_handle(purpose: Purpose) -> Order {
    Order {
        purpose,
        is_zeroed: false,
        access: Access::Handle,
    }
}

impl Fixed for Plain {
    const ORDER: Order = with_handle(Purpose::Plain);
}

impl Fixed for Object {
    const ORDER: Order = with_handle(Purpose::Object);
}

impl Fixed for Global {
    const ORDER: Order = with_handle(Purpose::Global);
}

impl<F: Fixed> Fixed for Zeroed<F> {
    const ORDER: Order = Order {
        is_zeroed: true,
        ..F::ORDER
    };
}
