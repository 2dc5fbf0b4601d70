//! Values that know no heap.

pub(super) mod block;
pub(super) mod error;
pub(super) mod options;
pub(super) mod request;
pub(super) mod size_class;
pub(crate) mod sparse;
