//! Random graphs of objects, against a plain sequential model of the order of finalizers.

use std::collections::VecDeque;
use std::mem;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use tenure::{Finalizable, Finalization, ForeignBuilder, ForeignPtr, Heap, OwnedRef, Queue, Weak};

use crate::witness::Log;

/// Few enough that teardown never reaches its work list.
const MOST_OBJECTS: usize = 12;

#[derive(Clone, Debug)]
enum Op {
    New {
        parents: Vec<Index>,
        is_queued: bool,
    },
    Clone(Index),
    Drop(Index),
    Borrow(Index),
    Release(Index),
    /// The finalizer may own a handle, which makes chains and cycles.
    Add {
        to: Index,
        owning: Option<Index>,
    },
    Finalize(Index),
    Upgrade(Index),
    Drain(usize),
}

fn op() -> impl Strategy<Value = Op> {
    let index = any::<Index>;
    prop_oneof![
        4 => (prop::collection::vec(index(), 0..3), prop::bool::weighted(0.2))
            .prop_map(|(parents, is_queued)| Op::New { parents, is_queued }),
        1 => index().prop_map(Op::Clone),
        3 => index().prop_map(Op::Drop),
        1 => index().prop_map(Op::Borrow),
        1 => index().prop_map(Op::Release),
        2 => (index(), prop::option::of(index())).prop_map(|(to, owning)| Op::Add { to, owning }),
        1 => index().prop_map(Op::Finalize),
        1 => index().prop_map(Op::Upgrade),
        1 => (0..3_usize).prop_map(Op::Drain),
    ]
}

/// An object and one of its finalizers: the added ones count from 1, and the value's is 0.
type Event = (usize, usize);

#[derive(Default)]
struct Node {
    handles: usize,
    borrowers: usize,
    parents: Vec<usize>,
    added: Vec<Option<usize>>,
    is_queued: bool,
    is_closed: bool,
    is_started: bool,
    is_done: bool,
}

#[derive(Default)]
struct Model {
    nodes: Vec<Node>,
    queue: VecDeque<usize>,
    events: Vec<Event>,
}

impl Model {
    fn take(&mut self, id: usize, borrowers: usize) {
        self.nodes[id].handles += 1;
        self.nodes[id].borrowers += borrowers;
    }

    /// Returns whether that leaves the object for the caller to run.
    fn count_down(&mut self, id: usize, borrowers: usize) -> bool {
        let node = &mut self.nodes[id];
        node.handles -= 1;
        node.borrowers -= borrowers;
        node.is_closed |= node.handles == 0;
        let is_due =
            node.is_closed && node.borrowers == 0 && !mem::replace(&mut node.is_started, true);
        if is_due && node.is_queued {
            self.queue.push_back(id);
        }
        is_due && !node.is_queued
    }

    fn release(&mut self, id: usize, borrowers: usize) {
        if self.count_down(id, borrowers) {
            self.run(id);
        }
    }

    fn run(&mut self, id: usize) {
        while let Some(owned) = self.nodes[id].added.pop() {
            self.events.push((id, self.nodes[id].added.len() + 1));
            if let Some(owned) = owned {
                self.release(owned, 0);
            }
        }
        self.events.push((id, 0));
        self.nodes[id].is_done = true;
        let mut parents = mem::take(&mut self.nodes[id].parents);
        parents.reverse();
        parents.retain(|&parent| self.count_down(parent, 1));
        parents.into_iter().for_each(|parent| self.run(parent));
    }

    /// Finalizes the open objects that are `chosen`, newest first.
    fn finalize_each(&mut self, chosen: impl Fn(&Node) -> bool) {
        let is_open = |&id: &usize| chosen(&self.nodes[id]) && !self.nodes[id].is_closed;
        let ids: Vec<_> = (0..self.nodes.len()).rev().filter(is_open).collect();
        ids.iter().for_each(|&id| self.take(id, 0));
        for id in ids {
            self.finalize(id);
            self.release(id, 0);
        }
    }

    fn finalize(&mut self, id: usize) {
        if !mem::replace(&mut self.nodes[id].is_closed, true) {
            self.take(id, 1);
            self.finalize_each(|node| node.parents.contains(&id));
            self.release(id, 1);
        }
    }

    fn drain(&mut self, limit: usize) -> usize {
        (0..limit)
            .map_while(|_| self.queue.pop_front().map(|id| self.run(id)))
            .count()
    }
}

struct World {
    model: Model,
    log: Log<Event>,
    heap: Heap,
    queue: Queue,
    handles: Vec<(usize, ForeignPtr<Event>)>,
    borrows: Vec<(usize, OwnedRef<Event>)>,
    weaks: Vec<(usize, Weak<Event>)>,
}

impl World {
    fn build(&mut self, parents: &[Index], is_queued: bool) {
        let id = self.model.nodes.len();
        let mut node = Node {
            handles: 1,
            is_queued,
            ..Node::default()
        };
        let mut builder = ForeignBuilder::new().heap(&self.heap);
        if is_queued {
            builder = builder.run_on(&self.queue);
        }
        let mut is_refused = false;
        for parent in parents.iter().filter(|_| !self.handles.is_empty()) {
            let (parent, handle) = parent.get(&self.handles);
            builder = builder.parent(handle);
            is_refused |= self.model.nodes[*parent].is_closed;
            if !self.model.nodes[*parent].is_started {
                self.model.take(*parent, 1);
                node.parents.push(*parent);
            }
        }
        self.model.nodes.push(node);
        let built = builder.build((id, 0), self.log.recorder());
        assert_eq!(built.is_err(), is_refused);
        match built {
            Ok(handle) => {
                // Objects with no weak reference may take the sole owner's path.
                if id % 2 == 0 {
                    self.weaks.push((id, handle.downgrade()));
                }
                self.handles.push((id, handle));
            }
            Err(_) => self.model.release(id, 0),
        }
    }

    fn apply(&mut self, op: Op) {
        let Self {
            model,
            handles,
            borrows,
            ..
        } = self;
        match op {
            Op::New { parents, is_queued } if model.nodes.len() < MOST_OBJECTS => {
                self.build(&parents, is_queued)
            }
            Op::Drain(limit) => assert_eq!(self.queue.drain_up_to(limit), model.drain(limit)),
            Op::Release(which) if !borrows.is_empty() => {
                model.release(borrows.remove(which.index(borrows.len())).0, 1);
            }
            Op::Upgrade(which) if !self.weaks.is_empty() => {
                let (id, weak) = which.get(&self.weaks);
                let upgraded = weak.upgrade();
                assert_eq!(upgraded.is_none(), model.nodes[*id].is_closed);
                handles.extend(
                    upgraded
                        .inspect(|_| model.take(*id, 0))
                        .map(|handle| (*id, handle)),
                );
            }
            _ if handles.is_empty() => {}
            Op::Clone(which) => {
                model.take(which.get(handles).0, 0);
                handles.push(which.get(handles).clone());
            }
            Op::Drop(which) => model.release(handles.remove(which.index(handles.len())).0, 0),
            Op::Borrow(which) => {
                let (id, handle) = which.get(handles);
                let borrow = handle.get_owned().ok();
                assert_eq!(borrow.is_none(), model.nodes[*id].is_closed);
                borrows.extend(
                    borrow
                        .inspect(|_| model.take(*id, 1))
                        .map(|borrow| (*id, borrow)),
                );
            }
            Op::Add { to, owning } => {
                let (id, handle) = to.get(handles);
                let (owned_id, owned) = owning.map(|which| which.get(handles).clone()).unzip();
                let note = self.log.note((*id, model.nodes[*id].added.len() + 1));
                let added = handle.add_finalizer(move || {
                    note();
                    drop(owned);
                });
                assert_eq!(added.is_err(), model.nodes[*id].is_closed);
                if added.is_ok() {
                    owned_id.inspect(|&owned| model.take(owned, 0));
                    model.nodes[*id].added.push(owned_id);
                }
            }
            Op::Finalize(which) => {
                let (id, handle) = which.get(handles);
                model.finalize(*id);
                let is_done = handle.finalize().unwrap() == Finalization::Done;
                assert_eq!(is_done, model.nodes[*id].is_done);
            }
            Op::New { .. } | Op::Release(_) | Op::Upgrade(_) => {}
        }
        self.compare();
    }

    fn compare(&mut self) {
        assert_eq!(self.log.take(), mem::take(&mut self.model.events));
        for (id, handle) in &self.handles {
            let node = &self.model.nodes[*id];
            assert_eq!(
                (handle.is_closed(), handle.is_finalized()),
                (node.is_closed, node.is_done)
            );
        }
    }

    fn end(mut self, is_tracked: bool) {
        for (id, _) in self.borrows.drain(..) {
            self.model.release(id, 1);
        }
        if is_tracked {
            self.heap.finalize_all().unwrap();
            self.model.finalize_each(|_| true);
        }
        for (id, _) in self.handles.drain(..) {
            self.model.release(id, 0);
        }
        assert_eq!(self.queue.drain(), self.model.drain(usize::MAX));
        self.compare();
        self.weaks.clear();
        let is_all_done = self.model.nodes.iter().all(|node| node.is_done);
        assert!(is_all_done || !is_tracked);
        assert_eq!(self.heap.stats().live_blocks == 0, is_all_done);
    }
}

proptest! {
    #![proptest_config(Config {
        cases: 400,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn finalizers_run_in_the_models_order(
        ops in prop::collection::vec(op(), 0..70),
        is_tracked: bool,
    ) {
        let mut world = World {
            model: Model::default(),
            log: Log::new(),
            heap: Heap::builder().track(is_tracked).build().unwrap(),
            queue: Queue::new(),
            handles: Vec::new(),
            borrows: Vec::new(),
            weaks: Vec::new(),
        };
        ops.into_iter().for_each(|op| world.apply(op));
        world.end(is_tracked);
    }
}
