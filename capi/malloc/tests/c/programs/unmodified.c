/* A program that knows nothing of tenure, except for a _heapdef if HEAPDEF is set. */
#include "check.h"

#ifdef HEAPDEF
#include <multheap.h>
_heap_attr _heapdef = {HEAPDEF};
#endif

static char *volatile early, *volatile neighbour;

/* This runs before the constructors of every library, even the C library's. */
static void allocate_early(void)
{
    early = malloc(20);
    /* These keep its page open. A free into a page that has closed is caught even with no checks. */
    for (int i = 0; i < 4; i++)
        neighbour = malloc(20);
}
__attribute__((used, section(".preinit_array"))) static void (*first)(void) = allocate_early;

CASE(do_nothing) {}

CASE(overrun)
{
    early[20] = 1;
    free(early);
}

CASE(double_free)
{
    free(early);
    free(early);
}

CASE(expect_low_addresses)
{
    CHECK(early && (uintptr_t)early < 2 * GIB && (uintptr_t)malloc(10 * MIB) < 2 * GIB);
}

CASE(close_stderr)
{
    fclose(stderr);
}

CASE(put_stdout_at_every_descriptor)
{
    for (int descriptor = 2; descriptor < 1024; descriptor++)
        CHECK(dup2(1, descriptor) == descriptor);
}
