//! A table of values that C names by tokens.
//!
//! # Invariants
//!
//! - A token is live from `insert` to `remove`, and gives access only then.
//! - A slot keeps its value while the token is live or a [`Held`] has it. Only a
//!   `Held` changes the count of those, so no call from C can end another's hold.
//! - Each value gets a new generation, so an old token never matches.
//! - Slots never move and are never freed, so any token can be checked.
//! - Nothing waits, so a signal handler may make any call.

use core::cell::UnsafeCell;
use core::mem::{self, MaybeUninit};
use core::ops::{Deref, DerefMut};
use core::ptr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use tenure::__private::{FIRST_CHUNK, Place, Record, Slab};

/// As many as a token has indices for.
const CHUNKS: usize = (u32::BITS - KIND_BITS - FIRST_CHUNK.ilog2()) as usize;
const KIND_BITS: u32 = 2;
/// In a slot's count: the token is live. The bits below it count the [`Held`]s.
const LIVE: u32 = 1 << 31;
/// The count while a [`Sole`] has the value.
const TAKEN: u32 = u32::MAX;

/// Tells the tables' tokens apart.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Heap,
    Arena,
    Handle,
    Loan,
}

/// A generation, a slot's index and a [`Kind`], which C sees as a pointer.
/// Generations start at one, so no small number is a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Token(*const ());

// SAFETY: a token is only a number, and is never followed as a pointer.
unsafe impl Send for Token {}
// SAFETY: as above.
unsafe impl Sync for Token {}

impl Token {
    pub(crate) const NULL: Self = Self::from_bits(0);

    pub(crate) const fn from_bits(bits: u64) -> Self {
        Self(ptr::without_provenance(bits as usize))
    }

    fn halves(self) -> (u32, u32) {
        split(self.0.addr() as u64)
    }

    fn generation(self) -> u32 {
        self.halves().0
    }

    fn index(self) -> u32 {
        self.halves().1 >> KIND_BITS
    }

    /// The count in a slot's state, if this token may use the value.
    #[inline]
    fn count_in(self, state: u64) -> Result<u32, Refusal> {
        match split(state) {
            (generation, count) if generation != self.generation() || count & LIVE == 0 => {
                Err(Refusal::Stale)
            }
            (_, TAKEN) => Err(Refusal::InUse),
            (_, count) => Ok(count),
        }
    }
}

fn join(high: u32, low: u32) -> u64 {
    (u64::from(high) << 32) | u64::from(low)
}

fn split(word: u64) -> (u32, u32) {
    ((word >> 32) as u32, word as u32)
}

/// Zeroed memory is a slot that was never used.
struct Slot<T> {
    /// The generation and the count.
    state: AtomicU64,
    place: Place,
    value: UnsafeCell<MaybeUninit<T>>,
}

// SAFETY: `state` gives the value to one thread, or shares it among several.
unsafe impl<T: Send + Sync> Sync for Slot<T> {}

// SAFETY: every field is an atomic for which zero is valid, or is `MaybeUninit`. `Table::new`
// checks the alignment.
unsafe impl<T: Storable> Record for Slot<T> {
    fn place(&self) -> &Place {
        &self.place
    }
}

/// What a table can hold.
pub(crate) trait Storable: Send + Sync + 'static {}

impl<T: Send + Sync + 'static> Storable for T {}

/// Why a token gave no value.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    Stale,
    InUse,
}

pub(crate) struct Table<T> {
    kind: Kind,
    slots: Slab<Slot<T>, CHUNKS>,
}

impl<T: Storable> Table<T> {
    pub(crate) const fn new(kind: Kind) -> Self {
        const { assert!(align_of::<T>() <= 4096) };
        let slots = Slab::new();
        Self { kind, slots }
    }

    /// Stores `value` under a new token. Drops it if there is no memory.
    pub(crate) fn insert(&self, value: T) -> Option<Token> {
        let slot = self.slots.take()?;
        let generation = split(slot.state.load(Relaxed)).0 + 1;
        // SAFETY: the slot is vacant, and ours alone until its count is set.
        unsafe { slot.value.get().write(MaybeUninit::new(value)) };
        // ORDERING: Release pairs with each Acquire of the state, which then sees the value.
        slot.state.store(join(generation, LIVE), Release);
        Some(self.token(generation, slot.place.index()))
    }

    /// Keeps the value in place until the result is dropped.
    pub(crate) fn hold(&self, token: Token) -> Result<Held<'_, T>, Refusal> {
        let (slot, _) = self.recount(token, |count| (count + 1 < TAKEN).then_some(count + 1))?;
        let table = self;
        Ok(Held { table, slot, token })
    }

    /// Holds each value in turn.
    pub(crate) fn all(&self) -> impl Iterator<Item = Held<'_, T>> {
        (0..self.slots.made()).filter_map(|index| {
            let generation = split(self.slots.get(index)?.state.load(Relaxed)).0;
            self.hold(self.token(generation, index)).ok()
        })
    }

    /// Reads the value without counting.
    ///
    /// # Safety
    ///
    /// Nobody removes the value, or takes it with [`Self::sole`], while the result is used.
    #[inline]
    pub(crate) unsafe fn peek(&self, token: Token) -> Result<&T, Refusal> {
        let slot = self.find(token).ok_or(Refusal::Stale)?;
        // ORDERING: Acquire pairs with the Release in `insert`.
        token.count_in(slot.state.load(Acquire))?;
        // SAFETY: a counted slot holds a value, and the caller keeps it there.
        Ok(unsafe { (*slot.value.get()).assume_init_ref() })
    }

    /// Makes a live token stale. Its value is dropped now, or else by its last holder.
    pub(crate) fn remove(&self, token: Token) -> Result<(), Refusal> {
        let (slot, before) = self.recount(token, |count| Some(count & !LIVE))?;
        if before == LIVE {
            // SAFETY: we took the count to zero.
            unsafe { self.drop_value(slot, token) };
        }
        Ok(())
    }

    /// Takes a value that nobody holds. Others find it in use meanwhile.
    pub(crate) fn sole(&self, token: Token) -> Result<Sole<'_, T>, Refusal> {
        let (slot, _) = self.recount(token, |count| (count == LIVE).then_some(TAKEN))?;
        let table = self;
        Ok(Sole { table, slot, token })
    }

    /// # Safety
    ///
    /// The caller has just taken the count of the token's slot to zero.
    unsafe fn drop_value(&self, slot: &'static Slot<T>, token: Token) {
        // SAFETY: the token is stale and nobody holds the value, so it is ours alone.
        let value = unsafe { slot.value.get().read().assume_init() };
        self.vacate(slot, token);
        drop(value);
    }

    /// Changes a live token's count, and returns the old one.
    fn recount(
        &self,
        token: Token,
        change: impl Fn(u32) -> Option<u32>,
    ) -> Result<(&'static Slot<T>, u32), Refusal> {
        let slot = self.find(token).ok_or(Refusal::Stale)?;
        let update = |state| {
            Some(join(
                token.generation(),
                change(token.count_in(state).ok()?)?,
            ))
        };
        // ORDERING: pairs with itself, `insert` and `Held::drop`: each holder sees the value,
        // and whoever takes the count to zero sees that the others have finished.
        match slot.state.fetch_update(AcqRel, Relaxed, update) {
            Ok(state) => Ok((slot, split(state).1)),
            Err(state) => Err(token.count_in(state).err().unwrap_or(Refusal::InUse)),
        }
    }

    fn token(&self, generation: u32, index: u32) -> Token {
        Token::from_bits(join(generation, (index << KIND_BITS) | self.kind as u32))
    }

    #[inline]
    fn find(&self, token: Token) -> Option<&'static Slot<T>> {
        let is_ours = token == self.token(token.generation(), token.index());
        self.slots.get(token.index()).filter(|_| is_ours)
    }

    fn vacate(&self, slot: &'static Slot<T>, token: Token) {
        // A slot that has run out of generations is never used again.
        if token.generation() < u32::MAX {
            self.slots.give_back(slot);
        }
    }
}

/// Keeps a value in place, even after its token has gone stale.
pub(crate) struct Held<'t, T: Storable> {
    table: &'t Table<T>,
    slot: &'static Slot<T>,
    token: Token,
}

// SAFETY: it gives only `&T`, and any thread may end its count and drop the value.
unsafe impl<T: Storable> Send for Held<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Storable> Sync for Held<'_, T> {}

impl<T: Storable> Held<'_, T> {
    pub(crate) fn token(&self) -> Token {
        self.token
    }
}

impl<T: Storable> Deref for Held<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: our count keeps the value in place.
        unsafe { (*self.slot.value.get()).assume_init_ref() }
    }
}

impl<T: Storable> Drop for Held<'_, T> {
    fn drop(&mut self) {
        // ORDERING: pairs with itself and with `recount`: whoever takes the count to zero
        // sees that the others have finished.
        if split(self.slot.state.fetch_sub(1, AcqRel)).1 == 1 {
            // SAFETY: we took the count to zero.
            unsafe { self.table.drop_value(self.slot, self.token) };
        }
    }
}

/// The only access to a value. Dropping it makes the token live again.
pub(crate) struct Sole<'t, T: Storable> {
    table: &'t Table<T>,
    slot: &'static Slot<T>,
    token: Token,
}

impl<T: Storable> Sole<'_, T> {
    /// Removes the value for good, unless `end` hands it back. Returns whether it is gone.
    pub(crate) fn remove(self, end: impl FnOnce(T) -> Result<(), T>) -> bool {
        let (table, slot, token) = (self.table, self.slot, self.token);
        mem::forget(self);
        // SAFETY: the value is ours alone, and the slot counts as empty from here.
        match end(unsafe { slot.value.get().read().assume_init() }) {
            Ok(()) => {
                slot.state.store(join(token.generation(), 0), Relaxed);
                table.vacate(slot, token);
                true
            }
            Err(value) => {
                // SAFETY: the slot is still ours alone.
                unsafe { slot.value.get().write(MaybeUninit::new(value)) };
                drop(Self { table, slot, token });
                false
            }
        }
    }
}

impl<T: Storable> Deref for Sole<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the value is in place, and ours alone.
        unsafe { (*self.slot.value.get()).assume_init_ref() }
    }
}

impl<T: Storable> DerefMut for Sole<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the value is in place, and ours alone.
        unsafe { (*self.slot.value.get()).assume_init_mut() }
    }
}

impl<T: Storable> Drop for Sole<'_, T> {
    fn drop(&mut self) {
        let state = join(self.token.generation(), LIVE);
        // ORDERING: Release pairs with each Acquire of the state, which then sees our changes.
        self.slot.state.store(state, Release);
    }
}

#[cfg(test)]
mod tests;
