//! One thread's random walk over the whole library.

use std::thread;
use std::time::Duration;

use tenure::{
    Arena, Fault, Finalizable, ForeignBuilder, ForeignPtr, Heap, Weak, epoch, realtime, signal,
};

use super::{World, heap_of_kind, interrupts};
use crate::blocks::*;
use crate::tally::Counted;

const STEPS: usize = 1500;

pub(super) enum Item {
    Block(Block),
    Object(ForeignPtr<Counted>),
    Weak(Weak<Counted>),
    Arena(Arena),
}

pub(super) struct Worker<'a> {
    world: &'a World,
    state: u64,
    arena: Arena,
    pockets: [Option<Item>; 32],
}

impl<'a> Worker<'a> {
    pub(super) fn new(world: &'a World, seed: u64) -> Self {
        Self {
            world,
            state: seed.wrapping_mul(0x9E37_79B9_7F4A_7C15),
            arena: Arena::new(),
            pockets: [const { None }; 32],
        }
    }

    pub(super) fn run(mut self) {
        interrupts::during(self.world, |between_steps| {
            for _ in 0..STEPS {
                between_steps();
                self.step();
            }
        });
    }

    fn below(&mut self, bound: usize) -> usize {
        self.state = self
            .state
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        (self.state >> 33) as usize % bound
    }

    fn size(&mut self) -> usize {
        let bound = [64, 64, 64, 1024, 1024, 1024, 16 * KIB, 200 * KIB][self.below(8)];
        self.below(bound)
    }

    fn heap(&mut self) -> Heap {
        match self.world.heaps.get(self.below(7)) {
            Some(heap) => heap.lock().unwrap().clone(),
            None => Heap::standard().clone(),
        }
    }

    /// Puts an item where this thread or any may find it, and handles what was there.
    fn keep(&mut self, item: Item) {
        let found = match self.below(2) {
            0 => self.pockets[self.below(32)].replace(item),
            _ => self.world.shelves[self.below(64)]
                .lock()
                .unwrap()
                .replace(item),
        };
        match found {
            Some(Item::Block(block)) => self.handle_block(block),
            Some(Item::Object(object)) => self.handle_object(object),
            Some(Item::Weak(weak)) => weak
                .upgrade()
                .into_iter()
                .for_each(|object| self.handle_object(object)),
            Some(Item::Arena(arena)) => self.arena = arena,
            None => {}
        }
    }

    fn handle_block(&mut self, mut block: Block) {
        match self.below(8) {
            0 => block.resize(bytes(self.size())).unwrap(),
            1 => block.move_to(&self.heap(), bytes(self.size())).unwrap(),
            // SAFETY: the block is live, and is not used again.
            2 => unsafe { epoch::retire(block.leak()) }.unwrap(),
            3 => realtime::scope(&self.world.queue, || drop(block)),
            _ => {}
        }
    }

    fn handle_object(&mut self, object: ForeignPtr<Counted>) {
        // Another thread may have closed it, in which case each call hands its value back.
        let _ = object.with(Counted::assert_whole);
        match self.below(8) {
            0 => _ = object.finalize().unwrap(),
            1 => _ = self.world.cell.store(object),
            2 => realtime::scope(&self.world.queue, || drop(object)),
            3 => {
                let child = object.child(Counted::new(), |_, parent| parent.assert_whole());
                child
                    .into_iter()
                    .for_each(|child| self.keep(Item::Object(child)));
            }
            4 => {
                let extra = Counted::new();
                let _ = object.add_finalizer(move || drop(extra));
                self.keep(Item::Object(object));
            }
            5 => self.keep(Item::Weak(object.downgrade())),
            _ => {}
        }
    }

    fn step(&mut self) {
        let (heap, size) = (self.heap(), self.size());
        match self.below(100) {
            0..35 => self.keep(Item::Block(Block::new(&heap, size))),
            35..38 => many(&heap, 40, size % 2048)
                .into_iter()
                .step_by(8)
                .for_each(|block| self.keep(Item::Block(block))),
            38..55 => {
                let builder = ForeignBuilder::new().heap(&heap);
                let builder = match self.below(4) {
                    0 => builder.run_on(&self.world.queue),
                    _ => builder,
                };
                let object = builder.build(Counted::new(), drop).unwrap();
                self.keep(Item::Object(object.clone()));
                self.keep(Item::Object(object));
            }
            55..70 => {
                let loaded = self.world.cell.load();
                drop(Block::new(&heap, size));
                loaded.assert_whole();
            }
            70..80 => self.arena.alloc(Counted::new()).assert_whole(),
            80..92 => {
                let make = || {
                    (
                        Block::in_default_heap(size),
                        ForeignPtr::new(Counted::new()),
                    )
                };
                let (block, object) = self.arena.eval(make);
                if self.below(4) == 0 {
                    self.keep(Item::Block(block));
                    self.keep(Item::Object(object));
                }
            }
            92..95 => self.arena.reset(),
            95..97 => _ = self.world.queue.drain() + signal::run_deferred(),
            _ => self.rare_step(heap),
        }
    }

    fn rare_step(&mut self, heap: Heap) {
        match self.below(8) {
            0 => heap.trim(),
            1 => {
                let kind = self.below(self.world.heaps.len());
                let new = heap_of_kind(kind);
                let old = std::mem::replace(&mut *self.world.heaps[kind].lock().unwrap(), new);
                drop(old);
            }
            2 => epoch::collect(),
            3 => {
                let used = std::mem::replace(&mut self.arena, Arena::new_in(&heap));
                self.keep(Item::Arena(used));
            }
            4 => {
                let doomed = Heap::builder().within(&heap).build().unwrap();
                many(&doomed, 20, self.size())
                    .into_iter()
                    .for_each(|block| _ = block.leak());
                // SAFETY: the blocks are not used again.
                unsafe { doomed.destroy() }.unwrap();
            }
            // In a scope, `validate` does not wait for the lanes that are in use.
            5 => match signal::scope(|| heap.validate()) {
                Err(error) if !matches!(error.fault(), Fault::LanesInUse(_)) => panic!("{error}"),
                _ => {}
            },
            // Others take this thread's lanes meanwhile.
            _ => thread::sleep(Duration::from_millis(2)),
        }
    }
}
