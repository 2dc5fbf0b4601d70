//! Creating, pushing, inspecting and destroying heaps.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::mem::MaybeUninit;
use core::ptr;

use tenure::__private::thread_id;
use tenure::{Heap, Ptr};

use crate::areas::{self, Lease};
use crate::attributes::Attributes;
use crate::failure::{self, Failure, status};
use crate::stack::{self, Owner};
use crate::startup;
use crate::table::{Held, Kind, Refusal, Table, Token};

/// `HPDEFAULT`.
pub(crate) const DEFAULT: Token = Token::from_bits(1);
/// `HPSTANDARD`.
const STANDARD: Token = Token::from_bits(2);

static HEAPS: Table<Created> = Table::new(Kind::Heap);

pub(crate) struct Created {
    heap: Heap,
    attributes: Attributes,
    creator: usize,
    lease: Option<Lease>,
}

#[cold]
fn refused(refusal: Refusal) -> Failure {
    match refusal {
        Refusal::Stale => Failure::invalid(c"the heap was destroyed, or never existed"),
        Refusal::InUse => Failure::busy(c"the heap is pushed, or another call is using it"),
    }
}

/// A heap that cannot be destroyed for now.
pub(crate) enum HeldHeap {
    Standard,
    Created(Held<'static, Created>),
}

impl HeldHeap {
    pub(crate) fn new(token: Token) -> Result<Self, Failure> {
        startup::ensure();
        match resolve(token) {
            STANDARD => Ok(Self::Standard),
            token => HEAPS.hold(token).map(Self::Created).map_err(refused),
        }
    }

    /// Like `new`, if this thread may allocate there.
    pub(crate) fn for_allocation(token: Token) -> Result<Self, Failure> {
        match Self::new(token)? {
            Self::Created(held) if !held.attributes.is_shared() && held.creator != thread_id() => {
                Err(failure::WRONG_THREAD)
            }
            held => Ok(held),
        }
    }

    pub(crate) fn heap(&self) -> &Heap {
        match self {
            Self::Standard => Heap::standard(),
            Self::Created(held) => &held.heap,
        }
    }

    pub(crate) fn token(&self) -> Token {
        match self {
            Self::Standard => STANDARD,
            Self::Created(held) => held.token(),
        }
    }
}

fn resolve(token: Token) -> Token {
    match token {
        DEFAULT => stack::newest_heap().unwrap_or(STANDARD),
        token => token,
    }
}

/// The heap of any token but `HPDEFAULT`, with no atomic update.
///
/// # Safety
///
/// No thread calls `hpdestroy` on it while the result is used.
#[inline]
pub(crate) unsafe fn peek(token: Token) -> Result<&'static Heap, Failure> {
    // SAFETY: the caller's promise is the same.
    match unsafe { HEAPS.peek(token) } {
        Ok(created) => Ok(&created.heap),
        Err(_) if token == STANDARD => {
            startup::ensure();
            Ok(Heap::standard())
        }
        Err(refusal) => Err(refused(refusal)),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hpcreate(attributes: Option<&Attributes>) -> Token {
    // SAFETY: the caller answers for the area.
    unsafe { hpcreatenamed(attributes, ptr::null()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hpcreatenamed(attributes: Option<&Attributes>, name: *const c_char) -> Token {
    failure::token(|| {
        let attributes = attributes.ok_or(failure::NULL_ARGUMENT)?.for_create()?;
        // SAFETY: the caller lends the area until `hpdestroy`.
        let mut builder = unsafe { attributes.builder(startup::checks()) }?;
        if !name.is_null() {
            // SAFETY: the caller passes a C string.
            let name = unsafe { CStr::from_ptr(name) }.to_str();
            builder = builder.name(name.map_err(|_| Failure::invalid(c"the name is not UTF-8"))?);
        }
        let created = Created {
            lease: attributes.area().map(Lease::new).transpose()?,
            heap: builder.build()?,
            attributes,
            creator: thread_id(),
        };
        HEAPS.insert(created).ok_or(failure::NO_MEMORY)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hpdestroy(token: Token) -> c_int {
    status(|| {
        let token = resolve(token);
        if token == STANDARD {
            return Err(Failure::new(
                libc::EPERM,
                c"the standard heap cannot be destroyed",
            ));
        }
        let sole = HEAPS.sole(token).map_err(refused)?;
        if areas::any_within(&sole.heap, sole.lease.as_ref()) {
            return Err(Failure::busy(c"a block of the heap is another heap's area"));
        }
        let is_gone = sole.remove(|created| {
            // SAFETY: the caller uses none of the heap's blocks again.
            unsafe { created.heap.destroy() }.map_err(|heap| Created { heap, ..created })
        });
        let failure =
            Failure::busy(c"a handle, an arena, a signal scope or a thread's cache uses the heap");
        is_gone.then_some(()).ok_or(failure)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hppush(token: Token) -> c_int {
    failure::quick_or(-1, || {
        stack::push(Owner::Heap(HeldHeap::for_allocation(token)?)).map(|()| 0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hppop() -> c_int {
    let cause = c"no heap is on top of this thread's heap stack";
    failure::quick_or(-1, || {
        stack::pop(|owner| matches!(owner, Owner::Heap(_)), cause).map(|()| 0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hpcurrent() -> Token {
    resolve(DEFAULT)
}

#[unsafe(no_mangle)]
extern "C" fn hpcontains(token: Token, address: Ptr<c_void>) -> c_int {
    failure::or(-1, || {
        Ok(HeldHeap::new(token)?.heap().contains(address).into())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hpgetattr(token: Token, out: Option<&mut MaybeUninit<Attributes>>) -> c_int {
    status(|| {
        let attributes = match HeldHeap::new(token)? {
            HeldHeap::Standard => startup::standard_attributes(),
            HeldHeap::Created(held) => held.attributes,
        };
        out.ok_or(failure::NULL_ARGUMENT)?
            .write(attributes.filled_in());
        Ok(())
    })
}

/// `_heap_stats`.
#[repr(C)]
struct Stats {
    live_blocks: usize,
    live_bytes: usize,
    held_bytes: usize,
    peak_held_bytes: usize,
    failed_allocs: usize,
}

#[unsafe(no_mangle)]
extern "C" fn hpstats(token: Token, out: Option<&mut MaybeUninit<Stats>>) -> c_int {
    status(|| {
        let stats = HeldHeap::new(token)?.heap().stats();
        out.ok_or(failure::NULL_ARGUMENT)?.write(Stats {
            live_blocks: stats.live_blocks,
            live_bytes: stats.live_bytes,
            held_bytes: stats.held_bytes,
            peak_held_bytes: stats.peak_held_bytes,
            failed_allocs: stats.failed_allocs,
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hplimit(token: Token, bytes: usize) -> c_int {
    let limit = (bytes != usize::MAX).then_some(bytes);
    status(|| HeldHeap::new(token).map(|held| held.heap().set_limit(limit)))
}

#[unsafe(no_mangle)]
extern "C" fn hptrim(token: Token) -> c_int {
    status(|| HeldHeap::new(token).map(|held| held.heap().trim()))
}
