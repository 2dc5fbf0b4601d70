//! What users call: [`Heap`](heap::Heap), its builder, and the functions that name no heap.

pub(super) mod build;
pub(super) mod builder;
pub(super) mod for_signals;
pub(super) mod functions;
pub(super) mod heap;
pub(super) mod standard;
