//! A thread's *debts*: entries that ended abroad and have left its stack, but still hold their value.
//!
//! The thread may have taken such an entry off in a handler, under a call that still uses the
//! value. A later entry that also ends abroad shows that this call is over, since a fiber began
//! that entry, and no handler runs fibers.

use core::cell::Cell;

use super::entry::Entry;

/// Oldest first, linked by `below`. A debt's `order` is that of the first entry made after it.
pub(super) struct Debts {
    oldest: Cell<Option<&'static Entry>>,
    newest: Cell<Option<&'static Entry>>,
}

impl Debts {
    pub(super) const fn new() -> Self {
        Self {
            oldest: Cell::new(None),
            newest: Cell::new(None),
        }
    }

    pub(super) fn add(&self, debt: &'static Entry) {
        debt.below.set(None);
        match self.newest.replace(Some(debt)) {
            Some(older) => older.below.set(Some(debt)),
            None => self.oldest.set(Some(debt)),
        }
    }

    #[inline]
    pub(super) fn oldest(&self) -> Option<&'static Entry> {
        self.oldest.get()
    }

    /// Moves debts to `taken`, oldest first, as `choose` says. `None` ends the search.
    pub(super) fn take(&self, taken: &Self, mut choose: impl FnMut(&Entry) -> Option<bool>) {
        let mut kept: Option<&'static Entry> = None;
        for debt in Entry::down_from(self.oldest()) {
            match choose(debt) {
                None => return,
                Some(false) => kept = Some(debt),
                Some(true) => {
                    match kept {
                        Some(kept) => kept.below.set(debt.below.get()),
                        None => self.oldest.set(debt.below.get()),
                    }
                    taken.add(debt);
                }
            }
        }
        self.newest.set(kept);
    }

    /// # Safety
    ///
    /// No call is using the value of any of these debts.
    pub(super) unsafe fn release(self) {
        // SAFETY: a debt ended abroad and is on no stack.
        Entry::down_from(self.oldest()).for_each(|debt| unsafe { debt.release() });
    }
}
