//! Finds the rule for an address in a module's unwind table, with gimli and no allocation.

use core::ptr::NonNull;
use core::slice;

use gimli::{
    BaseAddresses, EhFrame, EhFrameHdr, NativeEndian, Register, RegisterRule, UnwindContext,
    UnwindContextStorage, UnwindSection, UnwindTableRow,
};

use super::machine::{FRAME, RETURN, VENDOR};
use super::rule::Rule;

/// How every linker starts an index: its version, and encodings that make each field four bytes.
const INDEX_START: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
const INDEX_HEADER: usize = 12;
const INDEX_ENTRY: usize = 8;

struct Fixed;

impl UnwindContextStorage<usize> for Fixed {
    type Rules = [(Register, RegisterRule<usize>); 48];
    type Stack = [UnwindTableRow<usize, Self>; 4];
}

/// The rule at `address`, and the `.eh_frame` section as far as that rule.
///
/// Nothing in memory gives the section's length, but an entry's own length follows from the index.
///
/// # Safety
///
/// `index` is the `.eh_frame_hdr` of a module that stays loaded while the section is in use.
#[cold]
#[inline(never)]
pub(super) unsafe fn find<'a>(index: NonNull<u8>, address: usize) -> Option<(Rule, &'a [u8])> {
    // SAFETY: the section has a header, which counts the entries that follow it.
    let bytes = unsafe {
        (index.cast::<[u8; 4]>().read() == INDEX_START).then_some(())?;
        let entries = index.add(8).cast::<u32>().read_unaligned() as usize;
        slice::from_raw_parts(index.as_ptr(), INDEX_HEADER + entries * INDEX_ENTRY)
    };
    let bases = BaseAddresses::default().set_eh_frame_hdr(index.addr().get() as u64);
    let header = EhFrameHdr::new(bytes, NativeEndian).parse(&bases, 8).ok()?;
    let (table, start) = (header.table()?, header.eh_frame_ptr().direct().ok()?);
    let entry = table.lookup(address as u64, &bases).ok()?.direct().ok()?;
    let offset = entry.checked_sub(start)? as usize;
    // SAFETY: the index leads to an entry of the same module, which starts with its length.
    let bytes = unsafe {
        let start = index.as_ptr().with_addr(start as usize);
        let length = start.add(offset).cast::<u32>().read_unaligned();
        (length != u32::MAX).then_some(())?;
        slice::from_raw_parts(start, offset + size_of::<u32>() + length as usize)
    };
    let (mut section, bases) = (EhFrame::new(bytes, NativeEndian), bases.set_eh_frame(start));
    section.set_vendor(VENDOR);
    let entry = (section.fde_from_offset(&bases, offset.into(), EhFrame::cie_from_offset)).ok()?;
    let context = &mut UnwindContext::<usize, Fixed>::new_in();
    let row = (entry.unwind_info_for_address(&section, &bases, context, address as u64)).ok()?;
    let rule = Rule {
        base: row.cfa().clone(),
        frame: row.register(FRAME),
        return_address: row.register(RETURN),
        is_signal: entry.is_signal_trampoline(),
    };
    Some((rule, bytes))
}
