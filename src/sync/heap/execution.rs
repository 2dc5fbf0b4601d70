//! The loom objects of one execution, by the address of what each stands for.
//!
//! loom wants an object's creation to happen before every use of it. So the first
//! thread makes them all, and each goes to the first address that needs one.

use core::cell::{Cell, RefCell};
use core::sync::atomic::Ordering;
use std::rc::Rc;

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicU64;

const ATOMICS: usize = 56;
const CANARIES: usize = 64;
const THREADS: usize = 4;

// All of a model's threads run on one of the system's, and so share this.
std::thread_local! {
    static CURRENT: RefCell<Option<Rc<Execution>>> = const { RefCell::new(None) };
}

loom::thread_local! {
    static GATE: usize = {
        let execution = Execution::current();
        execution.threads.replace(execution.threads.get() + 1)
    };
}

pub(super) struct Execution {
    atomics: [AtomicU64; ATOMICS],
    /// Written before each use of an atomic. loom compares a write only with the last access, so
    /// if a thread loads and then writes, it would never try both before another thread's load.
    probes: [AtomicU64; ATOMICS],
    /// For each atomic in use, its address and the value that it began the execution with.
    shadowed: RefCell<Vec<(usize, u64)>>,
    canaries: [UnsafeCell<()>; CANARIES],
    watched: RefCell<Vec<(usize, ())>>,
    gates: [AtomicU64; THREADS],
    threads: Cell<usize>,
}

impl Execution {
    pub(super) fn begin() {
        CURRENT.set(Some(Rc::new(Self {
            atomics: core::array::from_fn(|_| AtomicU64::new(0)),
            probes: core::array::from_fn(|_| AtomicU64::new(0)),
            shadowed: RefCell::default(),
            canaries: core::array::from_fn(|_| UnsafeCell::new(())),
            watched: RefCell::default(),
            gates: core::array::from_fn(|_| AtomicU64::new(0)),
            threads: Cell::new(0),
        })));
    }

    fn current() -> Rc<Self> {
        (CURRENT.with_borrow(Clone::clone)).expect("this build runs only the heap's own models")
    }

    pub(super) fn shadow(address: usize, value: u64) -> Shadow {
        let execution = Self::current();
        let (index, first) = find_or_add(&execution.shadowed, address, value, ATOMICS);
        Shadow {
            execution,
            index,
            first,
        }
    }

    pub(super) fn with_canary(address: usize, access: impl FnOnce(&UnsafeCell<()>)) {
        // A second report, from a destructor, would abort and lose the first.
        if !std::thread::panicking() {
            let execution = Self::current();
            access(&execution.canaries[find_or_add(&execution.watched, address, (), CANARIES).0]);
        }
    }

    /// Writes to the gates that `chooses`, which is told whether each is the caller's own.
    pub(super) fn pass_gates(chooses: impl Fn(bool) -> bool, order: Ordering) {
        let (execution, own) = (Self::current(), GATE.with(|&own| own));
        assert!(own < THREADS, "a model has more than {THREADS} threads");
        for index in (0..THREADS).filter(|&index| chooses(index == own)) {
            execution.gates[index].swap(0, order);
        }
    }
}

fn find_or_add<T: Copy>(
    table: &RefCell<Vec<(usize, T)>>,
    address: usize,
    value: T,
    most: usize,
) -> (usize, T) {
    let mut table = table.borrow_mut();
    let known = table.iter().position(|&(known, _)| known == address);
    let index = known.unwrap_or_else(|| {
        assert!(table.len() < most, "a model uses over {most} addresses");
        table.push((address, value));
        table.len() - 1
    });
    (index, table[index].1)
}

/// A loom atomic that began as zero, and so holds how a value differs from its `first`.
pub(super) struct Shadow {
    execution: Rc<Execution>,
    index: usize,
    first: u64,
}

impl Shadow {
    fn atomic(&self) -> &AtomicU64 {
        self.execution.probes[self.index].swap(0, Ordering::Relaxed);
        &self.execution.atomics[self.index]
    }

    pub(super) fn load(&self, order: Ordering) -> u64 {
        self.atomic().load(order) ^ self.first
    }

    pub(super) fn store(&self, value: u64, order: Ordering) {
        self.atomic().store(value ^ self.first, order);
    }

    pub(super) fn swap(&self, value: u64, order: Ordering) -> u64 {
        self.atomic().swap(value ^ self.first, order) ^ self.first
    }

    pub(super) fn compare_exchange(
        &self,
        old: u64,
        new: u64,
        [success, failure]: [Ordering; 2],
    ) -> Result<u64, u64> {
        self.atomic()
            .compare_exchange(old ^ self.first, new ^ self.first, success, failure)
            .map(|_| old)
            .map_err(|newer| newer ^ self.first)
    }
}
