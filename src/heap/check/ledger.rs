//! A model's account of each block, which finds leaks and double frees.
//!
//! Only a model's build has it, so unlike the rest of the heap it may allocate and panic.
//! All of a model's threads run on one real thread, and loom does not see the account.

#![cfg_attr(tenure_loom_heap, allow(dead_code, reason = "no hook calls it there"))]

use core::cell::RefCell;
use core::fmt::{self, Write};
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;
use std::collections::BTreeMap;

use crate::heap::meta::builtin::LIBRARY;
use crate::heap::meta::heap::{HeapCore, Stage};
use crate::sync::{AtomicUsize, global};

/// Fills a freed block, so that a reader who comes too late finds nonsense.
const POISON: u8 = 0xDE;
/// How much of a large block is poisoned. A model frees it thousands of times.
const POISONED_BYTES: usize = 16 << 10;
/// How many leaks a report lists.
const LISTED: usize = 8;

struct Line {
    /// Counts the users' allocations in this execution, from one.
    number: usize,
    heap: &'static HeapCore,
    heap_serial: u64,
    usable: usize,
    is_object: bool,
    is_freed: bool,
}

impl Line {
    fn is_ours(&self) -> bool {
        ptr::eq(self.heap, &LIBRARY)
    }

    /// Whether its heap has not been destroyed.
    fn has_heap(&self) -> bool {
        self.heap.serial() == self.heap_serial && self.heap.stage() != Stage::Destroyed
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.is_object {
            "an object"
        } else {
            "a block"
        };
        let Self { number, usable, .. } = self;
        write!(f, "allocation {number}, {kind} of {usable} bytes")?;
        match self.heap.config().name {
            name if self.has_heap() && !name.as_str().is_empty() => write!(f, " in heap {name:?}"),
            _ => Ok(()),
        }
    }
}

#[derive(Default)]
struct Ledger {
    /// The latest block at each address.
    lines: BTreeMap<usize, Line>,
    allocations: usize,
}

global! {
    static CROSSINGS: AtomicUsize = AtomicUsize::new(0);
}

std::thread_local! {
    static LEDGER: RefCell<Ledger> = RefCell::default();
}

/// A block is about to reach its user.
pub(crate) fn allocated(
    heap: &'static HeapCore,
    start: NonNull<u8>,
    usable: usize,
    is_object: bool,
) {
    LEDGER.with_borrow_mut(|ledger| {
        let line = Line {
            number: ledger.allocations + 1,
            heap,
            heap_serial: heap.serial(),
            usable,
            is_object,
            is_freed: false,
        };
        ledger.allocations += usize::from(!line.is_ours());
        ledger.lines.insert(start.addr().get(), line);
    });
}

/// A user is freeing or retiring a block, which no check has looked at yet.
pub(crate) fn freeing(start: NonNull<u8>) {
    LEDGER.with_borrow_mut(|ledger| {
        if let Some(line) = ledger.lines.get_mut(&start.addr().get()) {
            assert!(!line.is_freed, "tenure: double free of {line}");
            line.is_freed = true;
        }
    });
}

/// A block is about to be reused: at once after [`freeing`], or after a grace period.
pub(crate) fn freed(start: NonNull<u8>, usable: usize) {
    // SAFETY: the heap is freeing the block, and has not yet put anything of its own in it.
    unsafe { start.write_bytes(POISON, usable.min(POISONED_BYTES)) };
    let is_raw = |line: &Line| !line.is_object && !line.is_ours();
    if LEDGER.with_borrow(|ledger| ledger.lines.get(&start.addr().get()).is_some_and(is_raw)) {
        cross_paths();
    }
}

/// Called on each pin, and once a user's raw block is poisoned. loom tries both orders of two
/// steps only if they touch the same atomic, and it sees neither a raw read nor a free.
pub(crate) fn cross_paths() {
    if crate::heap::check::watch::IS_ON {
        CROSSINGS.fetch_add(1, Relaxed);
    }
}

/// Begins an execution's account.
pub(crate) fn open() {
    LEDGER.take();
    cross_paths();
}

/// Describes the blocks and objects that are still live, if there are any.
pub(crate) fn leaks() -> Option<String> {
    LEDGER.with_borrow(|ledger| {
        let is_leaked = |line: &&Line| !line.is_freed && !line.is_ours() && line.has_heap();
        let mut leaked = Vec::from_iter(ledger.lines.values().filter(is_leaked));
        leaked.sort_by_key(|line| line.number);

        let objects = leaked.iter().filter(|line| line.is_object).count();
        let counts = [(objects, "object"), (leaked.len() - objects, "block")];
        let counts = Vec::from_iter(counts.into_iter().filter_map(|(count, kind)| match count {
            0 => None,
            1 => Some(format!("1 {kind}")),
            _ => Some(format!("{count} {kind}s")),
        }));
        let mut report = counts.join(" and ");
        for line in leaked.iter().take(LISTED) {
            _ = write!(report, "\n  {line}");
        }
        (!leaked.is_empty()).then_some(report)
    })
}
