//! The areas that live heaps are built in.
//!
//! Rust's `&mut` keeps two heaps out of one area, and an area's own heap alive.
//! C has no such help, so these two mistakes are looked for here.

use core::ops::Range;

use tenure::{Heap, Ptr};

use crate::failure::{self, Failure};
use crate::startup;
use crate::table::{Kind, Table, Token};

/// A heap uses only the whole, aligned slices of its area.
const SLICE: usize = 16 << 10;

// C never sees these tokens, so any kind will do.
static AREAS: Table<Range<usize>> = Table::new(Kind::Loan);

/// A heap's use of its area.
pub(crate) struct Lease(Token);

impl Lease {
    /// Refuses bytes that overlap an area, unless they could be a block of its heap.
    pub(crate) fn new(bytes: Range<usize>) -> Result<Self, Failure> {
        let clashes = |outer: Range<usize>| {
            let overlaps = bytes.start < outer.end && outer.start < bytes.end;
            let is_inside = outer.start.next_multiple_of(SLICE) <= bytes.start
                && bytes.end <= outer.end / SLICE * SLICE;
            overlaps && (!is_inside || bytes == outer)
        };
        let standard = startup::standard_attributes().area();
        if leased(Token::NULL).chain(standard).any(clashes) {
            return Err(Failure::busy(c"area overlaps the area of another heap"));
        }
        AREAS.insert(bytes).map(Self).ok_or(failure::NO_MEMORY)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let _always_live = AREAS.remove(self.0);
    }
}

/// Whether another heap's area starts in a block of `heap`, whose own lease is `own`.
pub(crate) fn any_within(heap: &Heap, own: Option<&Lease>) -> bool {
    let start =
        |bytes: Range<usize>| Ptr::<u8>::new(core::ptr::without_provenance_mut(bytes.start));
    leased(own.map_or(Token::NULL, |own| own.0)).any(|bytes| heap.contains(start(bytes)))
}

fn leased(except: Token) -> impl Iterator<Item = Range<usize>> {
    AREAS
        .all()
        .filter(move |area| area.token() != except)
        .map(|area| area.clone())
}
