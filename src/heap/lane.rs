//! A lane: one allocator state of one heap, and the word that says who may use it.
//!
//! # Invariants
//!
//! - Whoever set the inbox's `HELD` bit holds the lane, and may pass it on
//!   (see `thread.rs`). Only the holder touches the stock, with no atomic
//!   read-modify-write. No allocation or free ever waits for a lane.
//! - An inbox with pages or a `POKED` bit in it is held, and cannot be released.
//!   So whatever is posted gets drained, even if the poster has to do it.
//! - A lane pins its heap unless it is `DORMANT`: empty, in a heap without handles.

use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::block::Key;
use super::class::{CLASSES, SizeClass};
use super::config::Checks;
use super::page::{Page, PageList};
use super::record::{HeapCore, Stage};
use crate::space::slab::{Place, Record, Slab};
use crate::sync::heap::{AtomicPtr, Exclusive, note_read, note_write};
use crate::sync::plain::AtomicUsize;
use crate::sync::relaxed::{Address, Flag, Link, Signed, Word, raw};

const HELD: usize = 1;
/// Asks the holder to give back what it has cached, and to look at the heap's stage.
const POKED: usize = 2;
const DORMANT: usize = 4;
const FLAGS: usize = HELD | POKED | DORMANT;

pub(super) static LANES: Slab<Lane> = Slab::new();

/// Stands in an empty slot of a thread's table, to save a null check. It has no owner.
pub(super) static NO_LANE: Lane = Lane {
    owner: AtomicPtr::new(ptr::null_mut()),
    id: Word::zero(),
    key: Word::zero(),
    heap: Link::none(),
    next: Link::none(),
    place: Place::none(),
    mail: Mail {
        inbox: AtomicPtr::new(ptr::without_provenance_mut(HELD)),
        backlog: AtomicUsize::new(0),
    },
    objects: Signed::zero(),
    large_blocks: Word::zero(),
    large_bytes: Word::zero(),
    full: PageList::new(),
    may_have_cached: Flag::zero(),
    exclusive: Exclusive::new(),
    bins: [const {
        Bin {
            head: Address::zero(),
            room: Signed::zero(),
        }
    }; CLASSES],
    shelves: [const {
        Shelf {
            open: PageList::new(),
            out: Word::zero(),
        }
    }; CLASSES],
};

/// The free blocks of one class that the fast paths use.
#[repr(C)]
pub(super) struct Bin {
    pub(super) head: Address,
    /// The class's cache limit less the blocks on the list. A refill may make it negative.
    pub(super) room: Signed,
}

/// The address of a bin, with the provenance of its whole lane.
///
/// An object remembers its block's, which spares its `free` the page map.
#[derive(Clone, Copy)]
pub(crate) struct Home(*mut u8);

impl Home {
    /// For a block that no bin takes. It leads to a lane that no thread can enter.
    pub(crate) fn none() -> Self {
        NO_LANE.home(SizeClass::LEAST)
    }

    /// # Safety
    ///
    /// `bin` came from [`Self::into_raw`].
    #[cfg_attr(tenure_optimized, inline(always))]
    pub(crate) unsafe fn from_raw(bin: *mut u8) -> Self {
        Self(bin)
    }

    /// An even address that is not null.
    #[cfg_attr(tenure_optimized, inline(always))]
    pub(crate) fn into_raw(self) -> *mut u8 {
        self.0
    }

    #[cfg_attr(tenure_optimized, inline(always))]
    pub(super) fn parts(self) -> (&'static Lane, &'static Bin) {
        let lane = self.0.map_addr(|bin| bin & !(align_of::<Lane>() - 1));
        // SAFETY: bins lie in the first aligned part of a lane, which is never unmapped.
        unsafe { (&*lane.cast(), &*self.0.cast()) }
    }
}

/// The pages of one class.
pub(super) struct Shelf {
    /// Those that are not full.
    pub(super) open: PageList,
    /// The sum of `used` over all of them: blocks that are live, in the bin, or on a remote list.
    pub(super) out: Word,
}

/// What other threads write, on a cache line of its own.
#[repr(C, align(64))]
struct Mail {
    /// The top of a stack of posted pages, with the flags in its low bits.
    inbox: AtomicPtr<Page>,
    /// The weighted bytes of the pages posted since the last drain.
    backlog: AtomicUsize,
}

/// Aligned to its size, so that a bin's address leads to its lane.
#[repr(C, align(2048))]
pub(super) struct Lane {
    bins: [Bin; CLASSES],
    /// Null, or the thread that the lane is bound to, or a request to take it from that thread,
    /// or the sentinel of an abandoned lane.
    pub(super) owner: AtomicPtr<()>,
    /// The heap's gate when nothing bars the fast path.
    pub(super) id: Word,
    key: Word,
    heap: Link<HeapCore>,
    /// The heap's next lane.
    pub(super) next: Link<Lane>,
    place: Place,
    mail: Mail,
    /// Objects made, less objects whose blocks have come back.
    pub(super) objects: Signed,
    pub(super) large_blocks: Word,
    pub(super) large_bytes: Word,
    /// Large pages, and small ones with no free block.
    pub(super) full: PageList,
    pub(super) may_have_cached: Flag,
    pub(super) exclusive: Exclusive,
    shelves: [Shelf; CLASSES],
}

const _: () = assert!(size_of::<Lane>() == align_of::<Lane>());

// SAFETY: every field is an atomic for which zero is valid.
unsafe impl Record for Lane {
    fn place(&self) -> &Place {
        &self.place
    }
}

impl Lane {
    /// Readies an unused record as a held lane of `heap`, which it pins.
    pub(super) fn begin(&'static self, heap: &'static HeapCore) {
        self.exclusive.touch();
        heap.pin();
        self.heap.set(Some(heap));
        self.id.set(heap.id());
        let key = if heap.config().checks == Checks::Off {
            Key::OFF
        } else {
            Key::secret()
        };
        self.key.set(key.0);
        self.owner.store(ptr::null_mut(), Relaxed);
        self.mail
            .inbox
            .store(ptr::without_provenance_mut(HELD), Relaxed);
        self.mail.backlog.store(0, Relaxed);
        self.objects.set(0);
        self.clear_stock();
    }

    #[cfg_attr(tenure_optimized, inline(always))]
    pub(super) fn home(&'static self, class: SizeClass) -> Home {
        let lane = raw(Some(self)).cast::<u8>();
        Home(lane.with_addr(ptr::from_ref(self.bin(class)).addr()))
    }

    #[cfg_attr(tenure_optimized, inline(always))]
    pub(super) fn bin(&self, class: SizeClass) -> &Bin {
        &self.bins[class.index()]
    }

    #[cfg_attr(tenure_optimized, inline(always))]
    pub(super) fn shelf(&self, class: SizeClass) -> &Shelf {
        &self.shelves[class.index()]
    }

    /// The shelf of a bin's class.
    ///
    /// # Safety
    ///
    /// The bin is this lane's.
    #[cfg_attr(tenure_optimized, inline(always))]
    pub(super) unsafe fn shelf_of(&self, bin: &Bin) -> &Shelf {
        const { assert!(size_of::<Bin>() == size_of::<Shelf>()) };
        let offset = ptr::from_ref(bin).addr() - self.bins.as_ptr().addr();
        // SAFETY: the bin is this lane's, and the two arrays have the same shape.
        unsafe { &*self.shelves.as_ptr().byte_add(offset) }
    }

    #[cfg_attr(tenure_optimized, inline(always))]
    pub(super) fn key(&self) -> Key {
        // SAFETY: the key is set before the lane joins a heap, which every caller keeps alive.
        Key(unsafe { self.key.get_settled() })
    }

    #[inline]
    pub(super) fn heap(&self) -> &'static HeapCore {
        self.heap.get().unwrap_or(&super::standard::LIBRARY)
    }

    /// Takes the lane if it is idle. The caller keeps the heap alive meanwhile.
    #[inline]
    pub(super) fn try_hold(&self) -> bool {
        let hold =
            |word: *mut Page| (word.addr() & HELD == 0).then(|| ptr::without_provenance_mut(HELD));
        // ORDERING: Acquire pairs with the Release in `release`, and shows the last holder's stock.
        let before = self.mail.inbox.fetch_update(Acquire, Relaxed, hold);
        before.inspect(|&word| self.wake(word)).is_ok()
    }

    /// Asks for the lane to be tidied. Returns whether it was idle, in which
    /// case the caller now holds it, and must drain it first. The caller keeps
    /// the heap alive meanwhile.
    pub(super) fn poke(&self) -> bool {
        let poke = |word: *mut Page| Some(word.map_addr(|word| word & !DORMANT | HELD | POKED));
        // ORDERING: Release pairs with the Acquire in `drain_mail`, after which the holder sees
        // the heap's new stage. A caller that gets the lane goes there before it uses the stock.
        let before = self.mail.inbox.fetch_update(Release, Relaxed, poke);
        before.is_ok_and(|word| {
            self.wake(word);
            word.addr() & HELD == 0
        })
    }

    fn wake(&self, inbox: *mut Page) {
        if inbox.addr() & DORMANT != 0 {
            self.heap().pin();
        }
    }

    /// Notes a page that is about to be posted. Returns the backlog before it.
    pub(super) fn add_backlog(&self, bytes: usize) -> usize {
        self.mail.backlog.fetch_add(bytes, Relaxed)
    }

    /// Puts a page in the inbox. Returns whether the lane was idle, in which
    /// case the caller now holds it, and must drain it first. If not, the page
    /// and the heap may already be gone.
    #[must_use]
    pub(super) fn post(&self, page: &'static Page) -> bool {
        note_read(page);
        // ORDERING: Release pairs with the Acquire in `drain_mail`, which then sees `next_posted`.
        // A caller that gets the lane goes there before it uses the stock.
        let before = self.mail.inbox.fetch_update(Release, Relaxed, |word| {
            note_write(&page.next_posted);
            page.next_posted.set(top_page(word));
            Some(raw(Some(page)).map_addr(|page| page | HELD | word.addr() & POKED))
        });
        before.is_ok_and(|word| word.addr() & HELD == 0)
    }

    /// The posted pages, for statistics. While the holder drains, they are only a guess.
    pub(super) fn posted(&self) -> impl Iterator<Item = &'static Page> {
        // ORDERING: Acquire pairs with the Release in `post`. No model can tell, for the links
        // are not modelled, and a stale one only skews a figure.
        let top = top_page(self.mail.inbox.load(Acquire));
        core::iter::successors(top, |page| page.next_posted.get())
    }

    /// Takes back the blocks of every posted page, and tidies if that was asked for.
    ///
    /// # Safety
    ///
    /// The caller holds the lane.
    #[inline]
    pub(super) unsafe fn drain(&'static self) {
        if self.mail.inbox.load(Relaxed).addr() != HELD {
            // SAFETY: the caller holds the lane.
            unsafe { self.drain_mail() };
        }
    }

    #[inline(never)]
    unsafe fn drain_mail(&'static self) {
        self.mail.backlog.store(0, Relaxed);
        // ORDERING: Acquire pairs with the Release in `post`, in `poke` and in `release`.
        let word = self
            .mail
            .inbox
            .swap(ptr::without_provenance_mut(HELD), Acquire);
        let mut next = top_page(word);
        while let Some(page) = next {
            note_read(&page.next_posted);
            next = page.next_posted.get();
            // SAFETY: the caller holds the lane, and the page came from its inbox.
            unsafe { self.take_remote(page) };
        }
        if word.addr() & POKED != 0 {
            // SAFETY: the caller holds the lane.
            unsafe { self.tidy() };
        }
    }

    /// Lets the lane go idle. After this the heap may be gone.
    ///
    /// # Safety
    ///
    /// The caller holds the lane, which is not bound, and does not use it again.
    pub(super) unsafe fn release(&'static self) {
        let heap = self.heap();
        loop {
            // SAFETY: the caller holds the lane until the exchange succeeds.
            let is_spent = unsafe {
                self.drain();
                match heap.stage() {
                    Stage::Live => false,
                    Stage::Orphaned => {
                        self.tidy();
                        self.is_empty()
                    }
                    Stage::Doomed => {
                        // A page may have been posted since, and must not be drained once closed.
                        self.drain();
                        self.discard()
                    }
                }
            };
            let held = ptr::without_provenance_mut(HELD);
            let idle = ptr::without_provenance_mut(if is_spent { DORMANT } else { 0 });
            // ORDERING: Release pairs with the Acquire in `try_hold` and in `drain_mail`.
            if self
                .mail
                .inbox
                .compare_exchange(held, idle, Release, Relaxed)
                .is_ok()
            {
                if is_spent {
                    // SAFETY: this is the pin that `begin` or `wake` took.
                    unsafe { heap.unpin() };
                }
                return;
            }
        }
    }
}

fn top_page(inbox: *mut Page) -> Option<&'static Page> {
    // SAFETY: beside its flags the word is null or a page's record, which is never unmapped.
    unsafe { inbox.map_addr(|word| word & !FLAGS).as_ref() }
}
