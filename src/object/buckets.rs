//! A hash table in the library heap, in which a key may have several values.

use core::mem;

use super::{Library, LibraryVec};

pub(super) trait Keyed {
    fn key(&self) -> usize;
}

/// Values with one key stay in the order in which they came.
pub(super) struct Buckets<T> {
    /// At least as many as there are values.
    buckets: LibraryVec<LibraryVec<T>>,
    len: usize,
}

impl<T: Keyed> Buckets<T> {
    pub(super) const fn new() -> Self {
        Self {
            buckets: LibraryVec::new_in(Library),
            len: 0,
        }
    }

    /// Fibonacci hashing, which spreads keys that lie at a regular distance.
    fn index_of(&self, key: usize) -> usize {
        let hash = (key as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        ((u128::from(hash) * self.buckets.len() as u128) >> 64) as usize
    }

    /// Every value that has `key`, and perhaps a few others.
    pub(super) fn bucket(&mut self, key: usize) -> &mut [T] {
        let index = self.index_of(key);
        self.buckets.get_mut(index).map_or(&mut [], |bucket| bucket)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        self.buckets.iter().flatten()
    }

    pub(super) fn push(&mut self, value: T) {
        if self.len == self.buckets.len() {
            self.grow();
        }
        let index = self.index_of(value.key());
        self.buckets[index].push(value);
        self.len += 1;
    }

    /// Removes the value at `position` in [`bucket(key)`](Self::bucket).
    pub(super) fn remove(&mut self, key: usize, position: usize) -> T {
        let index = self.index_of(key);
        self.len -= 1;
        self.buckets[index].remove(position)
    }

    #[cold]
    fn grow(&mut self) {
        let old = mem::replace(self, Self::new());
        (self.buckets).resize_with(2 * old.len + 1, || LibraryVec::new_in(Library));
        for value in old.buckets.into_iter().flatten() {
            self.push(value);
        }
    }
}

#[cfg(all(test, not(tenure_model)))]
mod tests {
    use super::*;

    impl Keyed for (usize, char) {
        fn key(&self) -> usize {
            self.0
        }
    }

    #[test]
    fn buckets_stay_short_and_in_order_as_the_table_grows() {
        for stride in [1, 61, 61 * 32, 61 * 4096] {
            let keys = || (0..5_000).map(|number| number * stride);
            let mut table = Buckets::new();
            assert!(table.bucket(0).is_empty());
            for letter in ['a', 'b'] {
                keys().for_each(|key| table.push((key, letter)));
            }
            for letter in ['a', 'b'] {
                for key in keys() {
                    let bucket = table.bucket(key);
                    assert!(bucket.len() <= 32, "{} at stride {stride}", bucket.len());
                    let first = bucket.iter().position(|value| value.0 == key).unwrap();
                    assert_eq!(table.remove(key, first), (key, letter));
                }
            }
            assert_eq!((table.len, table.iter().count()), (0, 0));
        }
    }
}
