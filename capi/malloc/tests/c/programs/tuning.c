/* The calls that describe and tune the allocator. */
#define _GNU_SOURCE
#include <limits.h>
#include <malloc.h>
#include <sys/mman.h>
#include <tenure.h>

#include "check.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static char *touched(size_t size)
{
    return memset(malloc(size), 1, size);
}

/* Allocates and frees a block, and returns where it was. */
static uintptr_t use_and_free(size_t size)
{
    char *block = touched(size);
    uintptr_t address = (uintptr_t)block;
    free(block);
    return address;
}

enum page { UNMAPPED, PURGED, RESIDENT };

/* The state of a page in the middle of a block of at least 1 MiB. */
static enum page page_of(uintptr_t block)
{
    unsigned char state;
    if (mincore((void *)((block + 512 * KIB) & -(uintptr_t)sysconf(_SC_PAGESIZE)), 1, &state) != 0)
        return UNMAPPED;
    return state & 1 ? RESIDENT : PURGED;
}

CASE(mallinfo_follows_the_blocks_of_every_heap)
{
    HEAPID heap = heap_with(HPATTR_NOUSAGE);
    struct mallinfo2 before = mallinfo2();
    void *blocks[] = {malloc(MIB), hpalloc(heap, 2 * MIB), malloc(64 * MIB)};
    struct mallinfo2 during = mallinfo2();
    CHECK(during.uordblks - before.uordblks == 67 * MIB && during.hblkhd == 0);
    CHECK(during.arena == during.uordblks + during.fordblks && during.arena < 68 * MIB);
    CHECK((size_t)mallinfo().uordblks == during.uordblks && (size_t)mallinfo().arena == during.arena);
    for (int i = 0; i < 3; i++)
        free(blocks[i]);
    CHECK(mallinfo2().uordblks == before.uordblks && mallinfo2().keepcost >= 3 * MIB);
}

CASE(mallinfo_counts_an_arenas_pages_once)
{
    CHECK(tenure_arena_enter(tenure_arena_create(HPSTANDARD)) == 0 && malloc(8 * MIB));
    struct mallinfo2 info = mallinfo2();
    CHECK(info.uordblks >= 8 * MIB && info.arena == stats_of(HPSTANDARD).held_bytes + info.keepcost);
}

CASE(the_ints_of_mallinfo_do_not_wrap)
{
    for (int i = 0; i < 9; i++)
        CHECK(malloc(256 * MIB));
    CHECK(mallinfo2().uordblks > 2 * GIB && mallinfo().uordblks == INT_MAX);
}

static char text[4096];

static FILE *into_text(void)
{
    FILE *stream = fmemopen(text, sizeof text, "w");
    CHECK(setvbuf(stream, NULL, _IONBF, 0) == 0);
    return stream;
}

static size_t number_after(const char *label)
{
    const char *found = strstr(text, label);
    CHECK(found);
    return strtoull(found + strlen(label), NULL, 10);
}

CASE(malloc_stats_writes_to_the_stream_that_is_stderr_now)
{
    stderr = into_text();
    CHECK(malloc(5 * MIB));
    malloc_stats();
    CHECK(strstr(text, "standard") && number_after("in use bytes     =") == mallinfo2().uordblks);
    CHECK(number_after("system bytes     =") >= 5 * MIB);
    stderr = NULL;
    malloc_stats();
}

CASE(malloc_info_lists_the_heaps_as_xml)
{
    _heap_attr attr;
    hpattr(&attr);
    FILE *stream = into_text();
    CHECK(hpalloc(hpcreatenamed(&attr, "<a & \"b\">\1"), 3 * MIB) && malloc_info(0, stream) == 0);
    CHECK(strstr(text, "<malloc version=\"1\">\n<heap nr=") == text && strstr(text, "\"standard\""));
    CHECK(number_after("\"&lt;a &amp; &quot;b&quot;> \">\n<total type=\"live\" count=\"1\" size=\"") == 3 * MIB);
    CHECK(number_after("</heap>\n<total type=\"live\" count=\"") >= 1);
    CHECK(strcmp(strrchr(text, '<'), "</malloc>\n") == 0);
    FAILS(malloc_info(1, stream), -1, EINVAL);
    FAILS(malloc_info(0, NULL), -1, EINVAL);
    FAILS(malloc_info(0, stdin), -1, EBADF);
}

static void report(void)
{
    malloc_stats();
    CHECK(malloc_info(0, stderr) == 0);
}

CASE(the_reports_are_no_cancellation_points)
{
    with_a_cancellation_pending(report);
}

CASE(malloc_trim_says_that_it_returned_free_memory)
{
    malloc_trim(0);
    uintptr_t block = use_and_free(4 * MIB);
    CHECK(page_of(block) == RESIDENT && malloc_trim(0) == 1 && page_of(block) == PURGED);
    CHECK(mallinfo2().keepcost == 0 && malloc_trim(0) == 0);
}

CASE(malloc_trim_reaches_the_pushed_heap)
{
    HEAPID heap = heap_with(0);
    CHECK(hppush(heap) == 0);
    for (size_t size = 16; size < 4 * KIB; size *= 2)
        use_and_free(size);
    CHECK(stats_of(heap).held_bytes > 100 * KIB && malloc_trim(0) == 1);
    CHECK(stats_of(heap).held_bytes < 100 * KIB);
}

CASE(a_low_trim_threshold_returns_memory_at_once)
{
    CHECK(mallopt(M_TRIM_THRESHOLD, 128 * KIB) == 1);
    for (int round = 0; round < 3; round++)
        CHECK(page_of(use_and_free(4 * MIB)) == PURGED);
}

CASE(a_negative_trim_threshold_keeps_memory_until_malloc_trim)
{
    char *blocks[8];
    CHECK(mallopt(M_TRIM_THRESHOLD, -1) == 1);
    for (int i = 0; i < 8; i++)
        blocks[i] = touched(8 * MIB);
    for (int i = 0; i < 8; i++)
        free(blocks[i]);
    /* Without the threshold, what lies unused for a second goes back. */
    for (int i = 0; i < 2; i++) {
        usleep(1100 * 1000);
        use_and_free(MIB);
    }
    CHECK(mallinfo2().keepcost >= 64 * MIB && malloc_trim(0) == 1 && mallinfo2().keepcost == 0);
}

CASE(the_mmap_settings_choose_the_blocks_with_a_mapping_of_their_own)
{
    CHECK(page_of(use_and_free(MIB)) == RESIDENT && page_of(use_and_free(33 * MIB)) == UNMAPPED);
    CHECK(mallopt(M_MMAP_THRESHOLD, 0) == 1 && page_of(use_and_free(MIB)) == UNMAPPED);
    CHECK(mallopt(M_MMAP_MAX, 0) == 1 && page_of(use_and_free(33 * MIB)) != UNMAPPED);
    CHECK(mallopt(M_MMAP_THRESHOLD, 2 * MIB) == 1 && page_of(use_and_free(3 * MIB)) != UNMAPPED);
    CHECK(mallopt(M_MMAP_MAX, 65536) == 1 && page_of(use_and_free(3 * MIB)) == UNMAPPED);
    CHECK(page_of(use_and_free(MIB)) != UNMAPPED);
}

CASE(mallopt_refuses_what_it_cannot_do)
{
    CHECK(mallopt(M_PERTURB, 0xa5) == 0 && mallopt(M_CHECK_ACTION, 0) == 0 && mallopt(1000, 1) == 0);
    CHECK(mallopt(M_MMAP_THRESHOLD, -1) == 0 && mallopt(M_MMAP_THRESHOLD, 33 * MIB) == 0);
    CHECK(mallopt(M_ARENA_MAX, 1) == 1 && mallopt(M_PERTURB, 0) == 1);
}
