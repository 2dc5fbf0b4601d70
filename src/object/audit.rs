//! Catches an object that is released or finalized twice, which takes a fault in `unsafe` code.

pub(super) use imp::{check_live, fail, note_created, note_freed};

#[cfg(not(tenure_model))]
mod imp {
    use crate::object::header::Raw;

    #[inline(always)]
    pub(in crate::object) fn note_created(_: Raw) {}

    #[inline(always)]
    pub(in crate::object) fn note_freed(_: Raw) {}

    #[inline(always)]
    pub(in crate::object) fn check_live(_: Raw) {}

    #[cold]
    pub(in crate::object) fn fail() -> ! {
        crate::os::abort_with(&[super::TWICE.as_bytes()])
    }
}

#[cfg(tenure_model)]
mod imp {
    use std::cell::RefCell;
    use std::collections::HashSet;

    use crate::heap::in_library;
    use crate::object::header::Raw;

    std::thread_local! {
        /// All of a model's threads run on one real thread, and loom does not see this.
        static LIVE: RefCell<HashSet<usize>> = RefCell::default();
    }

    fn key(object: Raw) -> usize {
        object.as_ptr().addr().get()
    }

    pub(in crate::object) fn note_created(object: Raw) {
        in_library(|| LIVE.with_borrow_mut(|live| live.insert(key(object))));
    }

    pub(in crate::object) fn note_freed(object: Raw) {
        LIVE.with_borrow_mut(|live| live.remove(&key(object)));
    }

    pub(in crate::object) fn check_live(object: Raw) {
        if !LIVE.with_borrow(|live| live.contains(&key(object))) {
            fail();
        }
    }

    pub(in crate::object) fn fail() -> ! {
        panic!("tenure: {}", super::TWICE)
    }
}

const TWICE: &str = "second finalization of an object: one of its handles was released twice";
