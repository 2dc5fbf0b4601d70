//! Arenas.

use core::ffi::{c_int, c_void};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Release};

use tenure::__private::thread_id;
use tenure::Arena;

use crate::allocation::layout;
use crate::failure::{self, Failure, status};
use crate::heaps::HeldHeap;
use crate::stack::{self, Owner};
use crate::table::{Held, Kind, Refusal, Table, Token};

const NOBODY: usize = 0;

const ELSEWHERE: Failure = Failure::busy(c"another thread is using the arena");

static ARENAS: Table<Created> = Table::new(Kind::Arena);

struct Created {
    arena: Arena,
    /// The thread that has a [`Claim`], or `NOBODY`.
    user: AtomicUsize,
}

// SAFETY: `arena` is reached only by the thread that has claimed it, through a
// `Sole`, or by `tenure_arena_alloc`, whose caller is the arena's one user.
unsafe impl Sync for Created {}

/// This thread's right to use an arena. Claims nest.
pub(crate) struct Claim {
    held: Held<'static, Created>,
    is_outermost: bool,
}

impl Claim {
    fn new(token: Token) -> Result<Self, Failure> {
        let (held, thread) = (ARENAS.hold(token).map_err(refused)?, thread_id());
        // ORDERING: Acquire pairs with the Release in `drop`, so the last user's work is seen.
        let is_outermost = match held.user.compare_exchange(NOBODY, thread, Acquire, Acquire) {
            Ok(_) => true,
            Err(user) if user == thread => false,
            Err(_) => return Err(ELSEWHERE),
        };
        Ok(Self { held, is_outermost })
    }

    pub(crate) fn arena(&self) -> &Arena {
        &self.held.arena
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.is_outermost {
            // ORDERING: Release pairs with the Acquire in `new` and in `tenure_arena_alloc`.
            self.held.user.store(NOBODY, Release);
        }
    }
}

fn refused(refusal: Refusal) -> Failure {
    match refusal {
        Refusal::Stale => Failure::invalid(c"the arena was destroyed, or never existed"),
        Refusal::InUse => Failure::busy(c"the arena is entered, or another call is using it"),
    }
}

#[unsafe(no_mangle)]
extern "C" fn tenure_arena_create(heap: Token) -> Token {
    failure::token(|| {
        let created = Created {
            arena: Arena::try_new_in(HeldHeap::for_allocation(heap)?.heap())?,
            user: AtomicUsize::new(NOBODY),
        };
        ARENAS.insert(created).ok_or(failure::NO_MEMORY)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tenure_arena_alloc(token: Token, size: usize) -> *mut c_void {
    failure::block(|| {
        // SAFETY: one thread uses an arena at a time, and that is the caller.
        let created = unsafe { ARENAS.peek(token) }.map_err(refused)?;
        // ORDERING: Acquire pairs with the Release in `Claim::drop`.
        let user = created.user.load(Acquire);
        if user != NOBODY && user != thread_id() {
            return Err(ELSEWHERE);
        }
        Ok(created
            .arena
            .try_alloc_layout(layout(size.max(1))?)?
            .as_ptr())
    })
}

#[unsafe(no_mangle)]
extern "C" fn tenure_arena_enter(token: Token) -> c_int {
    status(|| stack::push(Owner::Arena(Claim::new(token)?)))
}

#[unsafe(no_mangle)]
extern "C" fn tenure_arena_leave() -> c_int {
    let cause = c"no arena is on top of this thread's heap stack";
    status(|| stack::pop(|owner| matches!(owner, Owner::Arena(_)), cause))
}

#[unsafe(no_mangle)]
extern "C" fn tenure_arena_finalize_all(token: Token) -> c_int {
    status(|| {
        let _c_finalizers_cannot_fail = Claim::new(token)?.arena().finalize_all();
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn tenure_arena_reset(token: Token) -> c_int {
    status(|| {
        ARENAS.sole(token).map_err(refused)?.arena.reset();
        Ok(())
    })
}

#[unsafe(no_mangle)]
#[allow(
    clippy::result_large_err,
    reason = "the closure never hands the arena back"
)]
extern "C" fn tenure_arena_destroy(token: Token) -> c_int {
    status(|| {
        ARENAS
            .sole(token)
            .map_err(refused)?
            .remove(|_dropped| Ok(()));
        Ok(())
    })
}
