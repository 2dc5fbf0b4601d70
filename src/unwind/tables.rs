//! Finds the rule for an address in a module's unwind table, with gimli and no allocation.

use core::ptr::NonNull;
use core::slice;

use gimli::{
    BaseAddresses, EhFrame, NativeEndian, Register, RegisterRule, UnwindContext,
    UnwindContextStorage, UnwindSection, UnwindTableRow,
};

use super::machine::{FRAME, RETURN, VENDOR};
use super::rule::Rule;

/// How every linker starts an index: its version, and encodings that make each field four bytes.
const INDEX_START: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
const INDEX_HEADER: usize = 12;

struct Fixed;

impl UnwindContextStorage<usize> for Fixed {
    type Rules = [(Register, RegisterRule<usize>); 48];
    type Stack = [UnwindTableRow<usize, Self>; 4];
}

/// The entry of a module's `.eh_frame` section that covers an address, if any does.
pub(super) struct Entry<'a> {
    /// The section as far as the entry's end. Nothing in memory gives its whole length.
    pub(super) section: &'a [u8],
    offset: usize,
    /// Its row in the module's index.
    pub(super) row: usize,
}

impl Entry<'_> {
    /// It is quicker if the `guess` at the row is right.
    ///
    /// # Safety
    ///
    /// `index` is the `.eh_frame_hdr` of a module that stays loaded while the result is in use.
    #[inline]
    pub(super) unsafe fn find(index: NonNull<u8>, address: usize, guess: usize) -> Option<Self> {
        let index = index.as_ptr().cast_const();
        // SAFETY: the header gives the section's distance, and counts the rows that follow. Each has
        // the distances of a function and of its entry in the same module, which starts with its length.
        unsafe {
            (index.cast::<i32>().is_aligned() && index.cast::<[u8; 4]>().read() == INDEX_START)
                .then_some(())?;
            let [_, distance, count] = index.cast::<[i32; 3]>().read();
            let rows: &[[i32; 2]] =
                slice::from_raw_parts(index.add(INDEX_HEADER).cast(), count as u32 as usize);
            let wanted = address.wrapping_sub(index.addr()) as isize;
            let is_before = |row: &[i32; 2]| row[0] as isize <= wanted;
            let row = match rows.get(guess..) {
                Some([this, next, ..]) if is_before(this) && !is_before(next) => guess,
                _ => rows.partition_point(is_before).checked_sub(1)?,
            };
            let entry = index.wrapping_offset(rows.get(row)?[1] as isize);
            let start = index.wrapping_offset(distance as isize + 4);
            let offset = entry.addr().checked_sub(start.addr())?;
            let length = entry.cast::<u32>().read_unaligned();
            (length != u32::MAX).then_some(())?;
            let section = slice::from_raw_parts(start, offset + size_of::<u32>() + length as usize);
            Some(Self {
                section,
                offset,
                row,
            })
        }
    }

    /// Tells the entry from that of another module which has had the same addresses. It is never zero.
    #[inline]
    pub(super) fn digest(&self) -> usize {
        let words = self
            .section
            .get(self.offset..)
            .unwrap_or_default()
            .chunks_exact(4);
        let words = words.map(|word| word.try_into().map_or(0, u32::from_ne_bytes));
        let mix = |sum: usize, word| {
            (sum.rotate_left(5) ^ word as usize).wrapping_mul(0x9E37_79B9_7F4A_7C15)
        };
        words.fold(self.section.as_ptr().addr(), mix) | 1
    }

    #[cold]
    #[inline(never)]
    pub(super) fn rule_at(&self, address: usize) -> Option<Rule> {
        let bases = BaseAddresses::default().set_eh_frame(self.section.as_ptr().addr() as u64);
        let mut section = EhFrame::new(self.section, NativeEndian);
        section.set_vendor(VENDOR);
        let entry =
            (section.fde_from_offset(&bases, self.offset.into(), EhFrame::cie_from_offset)).ok()?;
        let context = &mut UnwindContext::<usize, Fixed>::new_in();
        let row =
            (entry.unwind_info_for_address(&section, &bases, context, address as u64)).ok()?;
        Some(Rule {
            base: row.cfa().clone(),
            frame: row.register(FRAME),
            return_address: row.register(RETURN),
            is_signal: entry.is_signal_trampoline(),
        })
    }
}
