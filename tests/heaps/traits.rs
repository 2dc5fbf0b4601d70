//! Sizes and traits that users may rely on.

use std::alloc::GlobalAlloc;
use std::cell::Cell;
use std::error::Error;
use std::fmt::{Debug, Display};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::rc::Rc;
use std::sync::MutexGuard;

use allocator_api2::alloc::Allocator;
use static_assertions::{assert_eq_size, assert_impl_all, assert_not_impl_any};
use tenure::{
    AllocError, Corruption, Heap, HeapBuilder, HeapError, HeapStats, Pool, Pooled, Ptr, Tenure,
    Usage,
};

assert_eq_size!(Ptr<u8>, Heap, Option<Heap>, usize);
assert_eq_size!(Pooled<[u8; 100]>, Option<Pooled<u8>>, [usize; 2]);
assert_eq_size!(Tenure, ());

assert_impl_all!(Ptr<Rc<u8>>: Copy, Send, Sync, Debug);
assert_impl_all!(Heap: Allocator, Clone, Send, Sync, Debug, UnwindSafe, RefUnwindSafe);
assert_impl_all!(HeapBuilder: Send, Debug);
assert_not_impl_any!(HeapBuilder: Clone);
assert_impl_all!(HeapStats: Copy, Send, Sync, Debug, Eq);
assert_impl_all!(Tenure: GlobalAlloc, Sync);
assert_impl_all!(Usage: Clone, Send, Sync, Display);

assert_impl_all!(AllocError: Error, Copy, Send, Sync);
assert_impl_all!(HeapError: Error, Send, Sync);
assert_impl_all!(Corruption: Error, Send, Sync);

assert_impl_all!(Pool<Rc<u8>>: Send, Sync, Debug);
assert_impl_all!(Pooled<u8>: Send, Sync, Debug, Display, AsRef<u8>, AsMut<u8>);
assert_not_impl_any!(Pooled<Rc<u8>>: Send, Sync);
assert_impl_all!(Pooled<Cell<u8>>: Send);
assert_not_impl_any!(Pooled<Cell<u8>>: Sync);
assert_impl_all!(Pooled<MutexGuard<'static, u8>>: Sync);
assert_not_impl_any!(Pooled<MutexGuard<'static, u8>>: Send);
