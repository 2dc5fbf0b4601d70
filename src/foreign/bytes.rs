//! Conversions to and from [`Bytes`]. None copies.

use core::ptr::NonNull;

use bytes::Bytes;

use super::borrow::OwnedRef;
use super::payload::{Plain, draft_in_default_heap};
use super::pointer::ByteArray;
use crate::object::Closed;

/// The bytes stay read-only, so [`try_unique`](ByteArray::try_unique) refuses them.
impl From<Bytes> for ByteArray {
    #[track_caller]
    fn from(bytes: Bytes) -> Self {
        let address = NonNull::from(&*bytes);
        // SAFETY: `Bytes` is `Send`, and what it points to stays put until it is dropped.
        let object = unsafe { draft_in_default_heap(Plain(bytes)).publish() };
        object.mark_viewed();
        // SAFETY: the payload keeps the address valid, and the object is marked.
        unsafe { Self::from_parts(address, object) }
    }
}

/// The result and its clones together are one borrower.
impl From<OwnedRef<[u8]>> for Bytes {
    fn from(bytes: OwnedRef<[u8]>) -> Self {
        Self::from_owner(bytes)
    }
}

/// The result and its clones together are one borrower.
impl TryFrom<ByteArray> for Bytes {
    type Error = Closed;

    fn try_from(bytes: ByteArray) -> Result<Self, Closed> {
        bytes.into_owned_ref().map(Self::from).or(Err(Closed))
    }
}
