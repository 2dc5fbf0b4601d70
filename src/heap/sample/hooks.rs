//! What allocating, resizing, freeing and destroying call.

use core::ptr::NonNull;

use super::record::{self, Sample};
use super::{index, tripwire};
use crate::heap::base::size_class::SizeClass;
use crate::heap::meta::heap::{HeapCore, bar};
use crate::heap::meta::lane::Lane;
use crate::heap::meta::page::{Kind, Page};
use crate::scope::Scope;

/// Whether a new block is to be a sample. It is if it covers a sampled byte.
#[derive(Clone, Copy)]
pub(crate) struct Choice(bool);

impl Choice {
    /// Counts a block of a lane that the caller holds, as the fast path does for those that it serves.
    #[inline]
    pub(crate) fn in_lane(lane: &Lane, class: SizeClass) -> Self {
        #[inline(never)]
        fn count(lane: &Lane, size: usize) -> bool {
            let (heap, countdown) = (lane.heap(), &lane.countdown);
            if countdown.gate.get() != heap.id() | bar::SAMPLED {
                countdown.left.set(heap.sampler.draw());
                countdown.gate.set(heap.id() | bar::SAMPLED);
            }
            let left = countdown.left.get().checked_sub(size);
            (countdown.left).set(left.unwrap_or_else(|| heap.sampler.draw()));
            left.is_none()
        }

        Self(lane.heap().is_sampled() && count(lane, class.size()))
    }

    /// The distribution has no memory, so a draw for this block alone is as good as a countdown.
    #[inline]
    pub(crate) fn without_lane(heap: &HeapCore, size: usize) -> Self {
        Self(heap.is_sampled() && heap.sampler.draw() < size)
    }

    /// `inside` is in the new block, which nobody else knows of yet. The caller is in no lane.
    #[inline]
    pub(crate) fn act(self, inside: NonNull<u8>) {
        #[cold]
        #[inline(never)]
        fn find_and_take(inside: usize) -> Option<()> {
            let page = Page::at(inside)?;
            take(page, page.block_around(inside)?.addr().get())
        }

        if self.0 {
            find_and_take(inside.addr().get());
        }
    }
}

/// Considers a page that counts as one new block: an arena's chunk, or a block that has a new size.
#[inline]
pub(crate) fn whole_page(page: &Page) {
    if Choice::without_lane(page.heap(), size_in(page)).0 {
        take(page, page.first.get().addr());
    }
}

fn size_in(page: &Page) -> usize {
    match page.kind() {
        Kind::Bump => page.bytes(),
        _ => page.block_size.get(),
    }
}

/// Whether the caller was promised no system call. Its samples have no stack.
fn must_be_quiet(heap: &HeapCore) -> bool {
    match Scope::current() {
        Scope::Realtime(_) => true,
        scope => heap.config().is_sealed() && !scope.is_normal(),
    }
}

/// With no memory for the records, the block is served all the same.
#[cold]
#[inline(never)]
fn take(page: &Page, address: usize) -> Option<()> {
    let is_quiet = must_be_quiet(page.heap());
    let sample = Sample::new(page, address, size_in(page), is_quiet)?;
    if !index::insert(address, sample, is_quiet) {
        sample.release();
        return None;
    }
    tripwire::set(page, address);
    if !is_quiet {
        prepare();
    }
    Some(())
}

/// Maps room for the samples that must be taken without a system call.
pub(crate) fn prepare() {
    record::map_ahead();
    index::map_ahead();
}

/// Forgets the block or chunk at `address` if it is a sample. It is still live, and is the caller's.
#[inline]
pub(crate) fn freeing(page: &Page, address: usize) {
    if page.heap().is_sampled() {
        forget(page, address);
    }
}

/// Gives `None` if the block was no sample.
#[inline(never)]
fn forget(page: &Page, address: usize) -> Option<()> {
    let sample = index::remove(page.heap(), address)?;
    tripwire::clear(page, address);
    sample.release();
    Some(())
}

/// Gives the caller's stack to a block that another thread has allocated for it, if that is a sample.
pub(crate) fn adopt(inside: NonNull<u8>) {
    let resample = |page: &Page| {
        let address = page.block_around(inside.addr().get())?.addr().get();
        forget(page, address)?;
        take(page, address)
    };
    (Page::at(inside.addr().get()).filter(|page| page.heap().is_sampled())).and_then(resample);
}

/// A large block that may change its size and its address. If it does, it counts as a new one.
pub(crate) struct Resizing(Option<&'static Sample>);

impl Resizing {
    /// Takes the block out of the index, for its address may be another block's before the end.
    #[inline]
    pub(crate) fn begin(page: &Page) -> Self {
        let remove = || index::remove(page.heap(), page.first.get().addr());
        Self(page.heap().is_sampled().then(remove).flatten())
    }

    /// `resized` is the block, unless it is as it was.
    #[inline]
    pub(crate) fn end(self, resized: Option<NonNull<u8>>) {
        if let Some(sample) = self.0 {
            if resized.is_some() || !index::insert(sample.address(), sample, true) {
                sample.release();
            }
        }
        if let Some(page) = resized.and_then(|start| Page::at(start.addr().get())) {
            whole_page(page);
        }
    }
}

/// Forgets every sample of a heap whose pages are about to close.
pub(crate) fn destroying(heap: &HeapCore) {
    for sample in record::of_own_blocks(heap) {
        index::remove(heap, sample.address());
        sample.release();
    }
}
