//! Stands in for `profile.rs` in a build without profiles, and tells whoever asks for one.

use tenure::HeapBuilder;

use crate::environment::{self, PROFILE};

pub(crate) struct Request;

impl Request {
    pub(crate) fn read() -> Option<Self> {
        environment::text(PROFILE).map(|_| Self)
    }

    pub(crate) fn apply(&self, builder: HeapBuilder) -> HeapBuilder {
        builder
    }

    /// # Safety
    ///
    /// As in `profile.rs`.
    pub(crate) unsafe fn accept(self) {
        environment::warn(&[
            PROFILE.as_bytes(),
            b" needs a library built with `--features profile`. Going on without a profile.",
        ]);
    }
}

pub(crate) fn at_exit() {}
