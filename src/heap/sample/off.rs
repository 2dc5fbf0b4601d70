//! The hooks of a build without profiles.

use core::ptr::NonNull;

use crate::heap::base::size_class::SizeClass;
use crate::heap::meta::heap::HeapCore;
use crate::heap::meta::lane::Lane;
use crate::heap::meta::page::Page;

#[derive(Clone, Copy)]
pub(crate) struct Choice;

impl Choice {
    #[inline(always)]
    pub(crate) fn in_lane(_: &Lane, _: SizeClass) -> Self {
        Self
    }

    #[inline(always)]
    pub(crate) fn without_lane(_: &HeapCore, _: usize) -> Self {
        Self
    }

    #[inline(always)]
    pub(crate) fn act(self, _: NonNull<u8>) {}
}

pub(crate) struct Resizing;

impl Resizing {
    #[inline(always)]
    pub(crate) fn begin(_: &Page) -> Self {
        Self
    }

    #[inline(always)]
    pub(crate) fn end(self, _: Option<NonNull<u8>>) {}
}

#[inline(always)]
pub(crate) fn whole_page(_: &Page) {}

#[inline(always)]
pub(crate) fn freeing(_: &Page, _: usize) {}

#[inline(always)]
pub(crate) fn destroying(_: &HeapCore) {}

#[inline(always)]
pub(crate) fn adopt(_: NonNull<u8>) {}
