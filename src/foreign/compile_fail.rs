//! Misuses that must not compile. Each has a twin that differs only in the misuse, and compiles.
//!
//! # `Ptr` cannot carry a finalizer
//!
//! ```compile_fail,E0599
//! use tenure::Finalizable;
//! let _ = tenure::Ptr::<u8>::null().add_finalizer(|| ());
//! ```
//!
//! ```
//! use tenure::Finalizable;
//! let _ = tenure::ForeignPtr::new(0_u8).add_finalizer(|| ());
//! ```
//!
//! # A value is `Send`
//!
//! ```compile_fail,E0277
//! tenure::ForeignPtr::new(std::rc::Rc::new(0));
//! ```
//!
//! ```
//! tenure::ForeignPtr::new(std::sync::Arc::new(0));
//! ```
//!
//! # A value is `'static`
//!
//! ```compile_fail,E0597
//! let local = 0;
//! tenure::ForeignPtr::new(&local);
//! ```
//!
//! ```
//! let local = 0;
//! tenure::ForeignPtr::new(local);
//! ```
//!
//! # A unique value is `Send`
//!
//! ```compile_fail,E0277
//! tenure::Unique::new(std::rc::Rc::new(0));
//! ```
//!
//! ```
//! tenure::Unique::new(std::sync::Arc::new(0));
//! ```
//!
//! # A finalizer is `Send`
//!
//! ```compile_fail,E0277
//! let count = std::rc::Rc::new(0);
//! tenure::ForeignPtr::with_finalizer(0, move |_| drop(count));
//! ```
//!
//! ```
//! let count = std::sync::Arc::new(0);
//! tenure::ForeignPtr::with_finalizer(0, move |_| drop(count));
//! ```
//!
//! # An added finalizer is `Send`
//!
//! ```compile_fail,E0277
//! use tenure::Finalizable;
//! let count = std::rc::Rc::new(0);
//! let _ = tenure::ForeignPtr::new(0).add_finalizer(move || drop(count));
//! ```
//!
//! ```
//! use tenure::Finalizable;
//! let count = std::sync::Arc::new(0);
//! let _ = tenure::ForeignPtr::new(0).add_finalizer(move || drop(count));
//! ```
//!
//! # A finalizer is `'static`
//!
//! ```compile_fail,E0373
//! let local = 0;
//! tenure::ForeignPtr::with_finalizer(0, |_| println!("{local}"));
//! ```
//!
//! ```
//! let local = 0;
//! tenure::ForeignPtr::with_finalizer(0, move |_| println!("{local}"));
//! ```
//!
//! # A finalizer's error is `Send`
//!
//! ```compile_fail,E0277
//! tenure::ForeignPtr::with_finalizer(0, |code| Err::<(), _>(std::rc::Rc::new(code)));
//! ```
//!
//! ```
//! tenure::ForeignPtr::with_finalizer(0, |code| Err::<(), _>(std::sync::Arc::new(code)));
//! ```
//!
//! # A finalizer cannot return a status that would be lost
//!
//! ```compile_fail,E0277
//! tenure::ForeignPtr::with_finalizer(0, |code| code);
//! ```
//!
//! ```
//! tenure::ForeignPtr::with_finalizer(0, |code| Err::<(), i32>(code));
//! ```
//!
//! # A shared error is downcast only to a `Sync` type
//!
//! ```compile_fail,E0277
//! fn look(errors: &tenure::FinalizeError) {
//!     errors.downcast_ref::<std::cell::Cell<u8>>();
//! }
//! ```
//!
//! ```
//! fn look(errors: &tenure::FinalizeError) {
//!     errors.downcast_ref::<std::sync::Mutex<u8>>();
//! }
//! ```
//!
//! # An attachment is `Send`
//!
//! ```compile_fail,E0277
//! use tenure::Finalizable;
//! let _ = tenure::ForeignPtr::new(0).attach(std::rc::Rc::new(0));
//! ```
//!
//! ```
//! use tenure::Finalizable;
//! let _ = tenure::ForeignPtr::new(0).attach(std::sync::Arc::new(0));
//! ```
//!
//! # A built value is `Send`
//!
//! ```compile_fail,E0277
//! let _ = tenure::ForeignBuilder::new().build(std::rc::Rc::new(0), drop);
//! ```
//!
//! ```
//! let _ = tenure::ForeignBuilder::new().build(std::sync::Arc::new(0), drop);
//! ```
//!
//! # `map` needs `Sync`
//!
//! ```compile_fail,E0277
//! let _ = tenure::ForeignPtr::new(std::cell::Cell::new(0)).map(|_| &0);
//! ```
//!
//! ```
//! let _ = tenure::ForeignPtr::new(std::sync::Mutex::new(0)).map(|_| &0);
//! ```
//!
//! # `map` cannot point at a local
//!
//! ```compile_fail,E0597
//! let local = 0;
//! let _ = tenure::ForeignPtr::new(0).map(|_| &local);
//! ```
//!
//! ```
//! let local = 0;
//! let _ = tenure::ForeignPtr::new(0).map(|_| &0);
//! ```
//!
//! # `child` needs `Sync`
//!
//! ```compile_fail,E0599
//! let _ = tenure::ForeignPtr::new(std::cell::Cell::new(0)).child(0, |_, _| ());
//! ```
//!
//! ```
//! let _ = tenure::ForeignPtr::new(std::sync::Mutex::new(0)).child(0, |_, _| ());
//! ```
//!
//! # A child's finalizer cannot keep its parent's value
//!
//! ```compile_fail,E0521
//! let _ = tenure::ForeignPtr::new(0).child(0, |_, parent: &i32| {
//!     let kept = parent;
//!     std::thread::spawn(move || drop(kept));
//! });
//! ```
//!
//! ```
//! let _ = tenure::ForeignPtr::new(0).child(0, |_, parent: &i32| {
//!     let kept = *parent;
//!     std::thread::spawn(move || drop(kept));
//! });
//! ```
//!
//! # A borrow does not outlive its handle
//!
//! ```compile_fail,E0505
//! let handle = tenure::ForeignPtr::new(0);
//! let borrow = handle.get().unwrap();
//! drop(handle);
//! drop(borrow);
//! ```
//!
//! ```
//! let handle = tenure::ForeignPtr::new(0);
//! let borrow = handle.get_owned().unwrap();
//! drop(handle);
//! drop(borrow);
//! ```
//!
//! # A reference does not escape `with`
//!
//! ```compile_fail
//! let _ = tenure::ForeignPtr::new(0).with(|value| value);
//! ```
//!
//! ```
//! let _ = tenure::ForeignPtr::new(0).with(|value| *value);
//! ```
//!
//! # A shared value cannot be changed
//!
//! ```compile_fail,E0594
//! let mut value = tenure::ForeignPtr::new(0).get_owned().unwrap();
//! *value = 1;
//! ```
//!
//! ```
//! let mut value = tenure::ForeignPtr::new(0).try_unique().unwrap();
//! *value = 1;
//! ```
//!
//! # A raw constructor is unsafe
//!
//! ```compile_fail,E0133
//! { tenure::ForeignPtr::from_raw(std::ptr::null_mut::<u8>(), |_| ()) };
//! ```
//!
//! ```
//! unsafe { tenure::ForeignPtr::from_raw(std::ptr::null_mut::<u8>(), |_| ()) };
//! ```
//!
//! # Releasing a loan is unsafe
//!
//! ```compile_fail,E0133
//! let loan = tenure::ForeignPtr::new(0).into_c().unwrap();
//! { (loan.release)(loan.context) };
//! ```
//!
//! ```
//! let loan = tenure::ForeignPtr::new(0).into_c().unwrap();
//! unsafe { (loan.release)(loan.context) };
//! ```
//!
//! # A stable pointer's value is `Sync`
//!
//! ```compile_fail,E0277
//! let _ = tenure::StablePtr::new(std::cell::Cell::new(0));
//! ```
//!
//! ```
//! let _ = tenure::StablePtr::new(std::sync::Mutex::new(0));
//! ```
//!
//! # A `LocalQueue` stays on its thread
//!
//! ```compile_fail,E0277
//! let queue = tenure::LocalQueue::new();
//! std::thread::spawn(move || queue.drain());
//! ```
//!
//! ```
//! let queue = tenure::Queue::new();
//! std::thread::spawn(move || queue.drain());
//! ```
//!
//! # A local value is `'static`
//!
//! ```compile_fail,E0597
//! let local = 0;
//! let _ = tenure::LocalQueue::new().build(&local, drop);
//! ```
//!
//! ```
//! let local = 0;
//! let _ = tenure::LocalQueue::new().build(local, drop);
//! ```
//!
//! # `ForeignPtr` is invariant
//!
//! ```compile_fail
//! type Handle<T> = tenure::ForeignPtr<T>;
//! fn shorten<'a>(handle: Handle<&'static u8>) -> Handle<&'a u8> { handle }
//! ```
//!
//! ```
//! type Handle<T> = tenure::ForeignPtr<T>;
//! fn shorten<'a>(handle: Handle<&'static u8>) -> Handle<&'static u8> { handle }
//! ```
//!
//! # `Weak` is invariant
//!
//! ```compile_fail
//! type Handle<T> = tenure::Weak<T>;
//! fn shorten<'a>(handle: Handle<&'static u8>) -> Handle<&'a u8> { handle }
//! ```
//!
//! ```
//! type Handle<T> = tenure::Weak<T>;
//! fn shorten<'a>(handle: Handle<&'static u8>) -> Handle<&'static u8> { handle }
//! ```
//!
//! # `Unique` is invariant
//!
//! ```compile_fail
//! type Handle<T> = tenure::Unique<T>;
//! fn shorten<'a>(handle: Handle<&'static u8>) -> Handle<&'a u8> { handle }
//! ```
//!
//! ```
//! type Handle<T> = tenure::Unique<T>;
//! fn shorten<'a>(handle: Handle<&'static u8>) -> Handle<&'static u8> { handle }
//! ```
//!
//! # `OwnedRef` is invariant
//!
//! ```compile_fail
//! type Handle<T> = tenure::OwnedRef<T>;
//! fn shorten<'a>(handle: Handle<&'static u8>) -> Handle<&'a u8> { handle }
//! ```
//!
//! ```
//! type Handle<T> = tenure::OwnedRef<T>;
//! fn shorten<'a>(handle: Handle<&'static u8>) -> Handle<&'static u8> { handle }
//! ```
//!
//! # `Ref` is invariant
//!
//! ```compile_fail
//! type Handle<T> = tenure::Ref<'static, T>;
//! fn shorten<'a>(handle: Handle<&'static u8>) -> Handle<&'a u8> { handle }
//! ```
//!
//! ```
//! type Handle<T> = tenure::Ref<'static, T>;
//! fn shorten<'a>(handle: Handle<&'static u8>) -> Handle<&'static u8> { handle }
//! ```
//!
//! # `StablePtr` is invariant
//!
//! ```compile_fail
//! type Handle<T> = tenure::StablePtr<T>;
//! fn shorten<'a>(handle: Handle<&'static u8>) -> Handle<&'a u8> { handle }
//! ```
//!
//! ```
//! type Handle<T> = tenure::StablePtr<T>;
//! fn shorten<'a>(handle: Handle<&'static u8>) -> Handle<&'static u8> { handle }
//! ```
//!
//! # `MVar` is invariant
//!
//! ```compile_fail
//! type Handle<T> = tenure::MVar<T>;
//! fn shorten<'a>(handle: Handle<&'static u8>) -> Handle<&'a u8> { handle }
//! ```
//!
//! ```
//! type Handle<T> = tenure::MVar<T>;
//! fn shorten<'a>(handle: Handle<&'static u8>) -> Handle<&'static u8> { handle }
//! ```
//!
//! # `MutVar` is invariant
//!
//! ```compile_fail
//! type Handle<T> = tenure::MutVar<T>;
//! fn shorten<'a>(handle: Handle<&'static u8>) -> Handle<&'a u8> { handle }
//! ```
//!
//! ```
//! type Handle<T> = tenure::MutVar<T>;
//! fn shorten<'a>(handle: Handle<&'static u8>) -> Handle<&'static u8> { handle }
//! ```
