//! Values that belong to places on coroutines' stacks, and finding the one above the running code.
//!
//! A coroutine may move between threads, so only a stack address tells it from others. A value is
//! filed under such an address, its *mark*. Running code is inside the nearest mark above its stack
//! pointer, if that is within [`REACH`] and no guard page lies between.
//!
//! # Invariants
//!
//! - Only normal code comes here.
//! - Stack addresses are compared and never followed.
//! - Values with one mark stay in the order in which they came, so the last is the innermost.

use core::mem;
use core::ops::Range;

use crate::lock::Mutex;
use crate::object::{Library, LibraryVec, locked};
use crate::os::stack;
use crate::sync::const_unless_model;

/// How much of a coroutine's stack may lie between one mark and the next.
pub(super) const REACH: usize = 256 << 10;

/// A model's choices must not depend on addresses.
const SHARDS: usize = if cfg!(tenure_model) { 1 } else { 61 };

/// Marks are filed by the stretch of addresses that they lie in, so a search reads two stretches.
fn stretch_of(address: usize) -> usize {
    address / REACH
}

pub(crate) struct StackMap<T>([Mutex<Table<T>>; SHARDS]);

impl<T> StackMap<T> {
    const_unless_model! {
        pub(crate) fn new() -> Self {
            #[cfg(not(tenure_model))]
            return Self([const { Mutex::new(Table::new()) }; SHARDS]);
            #[cfg(tenure_model)]
            return Self([Mutex::new(Table::new())]);
        }
    }

    #[allow(clippy::modulo_one, reason = "a model has one shard")]
    fn with_table<R>(&self, address: usize, body: impl FnOnce(&mut Table<T>) -> R) -> R {
        locked(&self.0[stretch_of(address) % SHARDS], body)
    }

    pub(crate) fn insert(&self, mark: usize, value: T) {
        self.with_table(mark, |table| table.push((mark, value)));
    }

    /// Removes the last value at `mark` that `is_meant`.
    pub(crate) fn remove(&self, mark: usize, is_meant: impl Fn(&T) -> bool) -> Option<T> {
        self.with_table(mark, |table| table.remove(mark, is_meant))
    }

    /// Gives `change` the last value at `mark`, under the lock.
    pub(super) fn change<R>(&self, mark: usize, change: impl FnOnce(Option<&mut T>) -> R) -> R {
        self.with_table(mark, |table| {
            let entry = table.bucket(mark).iter_mut().rfind(|entry| entry.0 == mark);
            change(entry.map(|entry| &mut entry.1))
        })
    }

    /// The innermost mark on the stack that holds `here`, and what `read` makes of its value.
    /// It can take a neighbour with no guard page for that stack.
    pub(crate) fn above<R>(&self, here: usize, read: impl Fn(&T) -> R) -> Option<(usize, R)> {
        let nearest = |address: usize| {
            self.with_table(address, |table| {
                (table.bucket(address).iter().rev())
                    .filter(|(mark, _)| mark.wrapping_sub(here) < REACH)
                    .min_by_key(|(mark, _)| *mark)
                    .map(|(mark, value)| (*mark, read(value)))
            })
        };
        (nearest(here).or_else(|| nearest(here + REACH)))
            .filter(|&(mark, _)| !stack::has_guard_between(here, mark))
    }

    pub(super) fn has_mark_in(&self, addresses: &Range<usize>) -> bool {
        let has_mark = |table: &mut Table<T>| {
            (table.buckets.iter().flatten()).any(|(mark, _)| addresses.contains(mark))
        };
        self.0.iter().any(|shard| locked(shard, has_mark))
    }
}

/// A hash table in the library heap, by stretch.
struct Table<T> {
    /// At least as many as there are values.
    buckets: LibraryVec<LibraryVec<(usize, T)>>,
    len: usize,
}

impl<T> Table<T> {
    const fn new() -> Self {
        Self {
            buckets: LibraryVec::new_in(Library),
            len: 0,
        }
    }

    /// Fibonacci hashing, which spreads stacks that lie at a regular distance.
    fn index_of(&self, address: usize) -> usize {
        let hash = (stretch_of(address) as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        ((u128::from(hash) * self.buckets.len() as u128) >> 64) as usize
    }

    /// Every entry in the stretch of `address`, and perhaps a few others.
    fn bucket(&mut self, address: usize) -> &mut [(usize, T)] {
        let index = self.index_of(address);
        self.buckets.get_mut(index).map_or(&mut [], |bucket| bucket)
    }

    fn push(&mut self, entry: (usize, T)) {
        if self.len == self.buckets.len() {
            let old = mem::replace(self, Self::new());
            (self.buckets).resize_with(2 * old.len + 1, || LibraryVec::new_in(Library));
            (old.buckets.into_iter().flatten()).for_each(|entry| self.push(entry));
        }
        let index = self.index_of(entry.0);
        self.buckets[index].push(entry);
        self.len += 1;
    }

    fn remove(&mut self, mark: usize, is_meant: impl Fn(&T) -> bool) -> Option<T> {
        let is_it = |entry: &(usize, T)| entry.0 == mark && is_meant(&entry.1);
        let (position, index) = (
            self.bucket(mark).iter().rposition(is_it)?,
            self.index_of(mark),
        );
        self.len -= 1;
        Some(self.buckets[index].remove(position).1)
    }
}

#[cfg(all(test, not(tenure_model)))]
mod tests {
    use super::*;

    #[test]
    fn buckets_stay_short_and_in_order_as_the_table_grows() {
        for stride in [1, 61, 61 * 32, 61 * 4096] {
            let marks = || (0..5_000).map(|number| number * stride * REACH);
            let mut table = Table::new();
            assert!(table.bucket(0).is_empty());
            for letter in ['a', 'b'] {
                marks().for_each(|mark| table.push((mark, letter)));
            }
            for letter in ['b', 'a'] {
                for mark in marks() {
                    let len = table.bucket(mark).len();
                    assert!(len <= 32, "{len} at stride {stride}");
                    assert_eq!(table.remove(mark, |_| true), Some(letter));
                }
            }
            assert_eq!((table.len, table.buckets.iter().flatten().count()), (0, 0));
        }
    }
}
