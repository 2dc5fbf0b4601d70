//! Misuses of an arena that must not compile, each after a twin that does.
//!
//! A value does not outlive a reset.
//!
//! ```
//! let mut arena = tenure::Arena::new();
//! let value = arena.alloc(1);
//! *value += 1;
//! arena.reset();
//! ```
//!
//! ```compile_fail,E0502
//! let mut arena = tenure::Arena::new();
//! let value = arena.alloc(1);
//! arena.reset();
//! *value += 1;
//! ```
//!
//! An arena is not reset inside its own `eval`.
//!
//! ```
//! let (outer, mut inner) = (tenure::Arena::new(), tenure::Arena::new());
//! outer.eval(|| inner.reset());
//! ```
//!
//! ```compile_fail,E0502
//! let mut arena = tenure::Arena::new();
//! arena.eval(|| arena.reset());
//! ```
//!
//! A value that the arena will drop borrows nothing, and may go to another thread.
//!
//! ```
//! let (arena, local) = (tenure::Arena::new(), 1);
//! arena.alloc_no_drop((&local, std::rc::Rc::new(1)));
//! ```
//!
//! ```compile_fail,E0597
//! let (arena, local) = (tenure::Arena::new(), 1);
//! arena.alloc(&local);
//! ```
//!
//! ```compile_fail,E0277
//! tenure::Arena::new().alloc(std::rc::Rc::new(1));
//! ```
