/* Finalized handles, arenas and signal scopes for C.
 *
 * Failures and "Signal-safe" are as in multheap.h. Handles, loans and arenas
 * are tokens: a stale one gives EINVAL. A finalizer must return, not throw or
 * longjmp. It runs with cancellation disabled.
 */
#ifndef TENURE_H
#define TENURE_H

#include "multheap.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Handles: a value, a count of owners, and finalizers that run once. */

typedef struct tenure_handle tenure_handle;
typedef struct tenure_loan tenure_loan;

#define TENURE_DONE 0     /* the finalizers have run */
#define TENURE_DEFERRED 1 /* the last borrower, or tenure_run_deferred, will run them */

/* Creates a handle with one owner, in the default heap. finalizer may be NULL.
 * On failure the value is finalized, so that nothing leaks. Signal-safe inside
 * a signal scope. */
tenure_handle *tenure_handle_create(void *value, void (*finalizer)(void *value));

/* Add or drop an owner. Dropping the last one finalizes the handle, and makes
 * the token stale. Signal-safe inside a signal scope. */
int tenure_handle_retain(tenure_handle *handle);
int tenure_handle_release(tenure_handle *handle);

/* Stores the value, and holds the finalizers off until the loan is returned.
 * EBADF: the handle was finalized. Signal-safe inside a signal scope. */
tenure_loan *tenure_handle_borrow(tenure_handle *handle, void **value);
int tenure_loan_return(tenure_loan *loan);

/* Adds a finalizer; they run newest first. On failure it is not called.
 * EBADF: the handle was finalized. */
int tenure_handle_add_finalizer(tenure_handle *handle,
                                void (*finalizer)(void *env, void *value), void *env);

/* Refuses new loans and finalizes now, for every owner. Each must still release
 * the handle. Returns TENURE_DONE or TENURE_DEFERRED. */
int tenure_handle_finalize(tenure_handle *handle);

/* ---- Arenas: memory that ends all at once. One thread uses an arena at a
 * time; while one has entered it, the others get EBUSY. */

typedef struct tenure_arena tenure_arena;

/* Creates an arena that takes its pages from heap. HPATTR_ZERO does not carry over. */
tenure_arena *tenure_arena_create(HEAPID heap);

/* Allocates until the next reset, aligned to 16 bytes. Do not free the block. */
void *tenure_arena_alloc(tenure_arena *arena, size_t size);

/* Put the arena on this thread's heap stack, and take it off. Blocks that
 * HPDEFAULT gives meanwhile are freed as usual, and outlive a reset until then. */
int tenure_arena_enter(tenure_arena *arena);
int tenure_arena_leave(void);

/* Finalizes the handles that were created while the arena was entered. */
int tenure_arena_finalize_all(tenure_arena *arena);

/* End the blocks of tenure_arena_alloc; a reset keeps the pages for reuse.
 * EBUSY: the arena is entered. */
int tenure_arena_reset(tenure_arena *arena);
int tenure_arena_destroy(tenure_arena *arena);

/* ---- Signal scopes. Inside one, finalizers wait for tenure_run_deferred, and
 * HPDEFAULT prefers a heap with HPATTR_SIGOK. */

/* Bracket a handler's body. Scopes nest, on the heap stack. Signal-safe. */
int tenure_signal_enter(void);
int tenure_signal_leave(void);

/* In normal code, runs the finalizers that handlers put off. Returns the number of handles. */
size_t tenure_run_deferred(void);

/* Does this thread's one-time set-up now. If the library was loaded by dlopen,
 * call it before a handler may make the thread's first call. */
void tenure_prepare_thread(void);

#ifdef __cplusplus
}
#endif

#endif
