#include <tenure.h>

#include "check.h"

static int finalized;

static void count(void *value)
{
    (void)value;
    finalized++;
}

CASE(a_reset_reuses_the_pages)
{
    HEAPID heap = heap_with(0);
    tenure_arena *arena = tenure_arena_create(heap);
    size_t held = 0;
    for (int round = 0; round < 5; round++) {
        char *blocks[250];
        for (int i = 0; i < 250; i++) {
            blocks[i] = tenure_arena_alloc(arena, i * 7);
            CHECK(blocks[i] && (uintptr_t)blocks[i] % 16 == 0);
            memset(blocks[i], i, i * 7);
        }
        for (int i = 0; i < 250; i++)
            CHECK(is_filled(blocks[i], i, i * 7));
        held = round ? held : stats_of(heap).held_bytes;
        CHECK(held > 200 * KIB && stats_of(heap).held_bytes == held);
        CHECK(tenure_arena_reset(arena) == 0);
    }
    FAILS(hpdestroy(heap), -1, EBUSY);
    CHECK(tenure_arena_destroy(arena) == 0 && hpdestroy(heap) == 0);
}

CASE(the_limit_of_its_heap_bounds_an_arena)
{
    HEAPID heap = heap_with(0);
    tenure_arena *arena = tenure_arena_create(heap);
    CHECK(hplimit(heap, MIB) == 0);
    FAILS(tenure_arena_alloc(arena, 2 * MIB), NULL, ENOMEM);
    CHECK(strstr(hperror(), "limit"));
    FAILS(tenure_arena_alloc(arena, SIZE_MAX), NULL, ENOMEM);
    CHECK(tenure_arena_alloc(arena, 100));
}

CASE(a_block_of_the_default_heap_outlives_its_arena)
{
    tenure_arena *arena = tenure_arena_create(HPDEFAULT);
    CHECK(tenure_arena_enter(arena) == 0);
    char *kept = memset(hpalloc(HPDEFAULT, 100), 7, 100);
    CHECK(tenure_arena_leave() == 0 && stats_of(HPSTANDARD).live_blocks == 0);
    CHECK(tenure_arena_reset(arena) == 0);
    for (int i = 0; i < 1000; i++)
        memset(tenure_arena_alloc(arena, 100), 9, 100);
    CHECK(tenure_arena_destroy(arena) == 0 && is_filled(kept, 7, 100));
    hpfree(kept);
}

CASE(finalize_all_reaches_the_handles_made_inside)
{
    tenure_arena *arena = tenure_arena_create(HPDEFAULT);
    CHECK(tenure_handle_create(NULL, count) && tenure_arena_enter(arena) == 0);
    tenure_handle *inside = tenure_handle_create(NULL, count);
    CHECK(tenure_arena_leave() == 0 && tenure_arena_finalize_all(arena) == 0 && finalized == 1);
    CHECK(tenure_handle_release(inside) == 0 && finalized == 1);
}

static void *find_it_busy(void *arena)
{
    FAILS(tenure_arena_enter(arena), -1, EBUSY);
    FAILS(tenure_arena_alloc(arena, 8), NULL, EBUSY);
    FAILS(tenure_arena_finalize_all(arena), -1, EBUSY);
    return NULL;
}

static void *exit_inside(void *arena)
{
    CHECK(tenure_arena_enter(arena) == 0 && hpalloc(HPDEFAULT, 8));
    return NULL;
}

CASE(an_entered_arena_is_busy_until_its_thread_leaves_or_exits)
{
    tenure_arena *arena = tenure_arena_create(HPDEFAULT);
    CHECK(tenure_arena_enter(arena) == 0 && tenure_arena_enter(arena) == 0);
    FAILS(hppop(), -1, EINVAL);
    CHECK(tenure_arena_leave() == 0);
    FAILS(tenure_arena_reset(arena), -1, EBUSY);
    FAILS(tenure_arena_destroy(arena), -1, EBUSY);
    on_a_thread(find_it_busy, arena);
    CHECK(tenure_arena_leave() == 0);
    FAILS(tenure_arena_leave(), -1, EINVAL);
    on_a_thread(exit_inside, arena);
    CHECK(tenure_arena_alloc(arena, 8) && tenure_arena_destroy(arena) == 0);
}

static HEAPID parent;
static _Atomic int rounds;

static void *reset_and_try_to_destroy(void *arena)
{
    for (; rounds < 20000; rounds++) {
        CHECK(tenure_arena_reset(arena) == 0 || errno == EBUSY);
        FAILS(hpdestroy(parent), -1, EBUSY);
    }
    return NULL;
}

CASE(a_live_token_never_looks_stale)
{
    pthread_t thread;
    tenure_arena *arena = tenure_arena_create(parent = heap_with(0));
    CHECK(pthread_create(&thread, NULL, reset_and_try_to_destroy, arena) == 0);
    while (rounds < 20000) {
        CHECK(tenure_arena_enter(arena) == 0 ? tenure_arena_leave() == 0 : errno == EBUSY);
        CHECK(hppush(parent) == 0 ? hppop() == 0 : errno == EBUSY);
    }
    pthread_join(thread, NULL);
}

CASE(a_stale_arena_is_an_error)
{
    tenure_arena *old = tenure_arena_create(HPDEFAULT);
    CHECK(tenure_arena_destroy(old) == 0 && tenure_arena_create(HPDEFAULT));
    FAILS(tenure_arena_alloc(old, 8), NULL, EINVAL);
    FAILS(tenure_arena_enter(old), -1, EINVAL);
    FAILS(tenure_arena_finalize_all(old), -1, EINVAL);
    FAILS(tenure_arena_reset(old), -1, EINVAL);
    FAILS(tenure_arena_destroy(old), -1, EINVAL);
    FAILS(tenure_arena_create(NULL), NULL, EINVAL);
}
