#define _GNU_SOURCE
#include <malloc.h>
#include <sys/wait.h>
#include <tenure.h>
#include <wchar.h>

#include "check.h"
#include "storm.h"

void cfree(void *block);
void free_sized(void *block, size_t size);
void free_aligned_sized(void *block, size_t align, size_t size);

/* Volatile, so that the compiler neither warns of these nor folds the calls. */
static volatile size_t huge = SIZE_MAX, odd = 48, zero = 0;

CASE(every_function_follows_the_heap_stack)
{
    HEAPID heap = heap_with(0);
    void *aligned;
    CHECK(hppush(heap) == 0 && posix_memalign(&aligned, 64, 10) == 0);
    void *blocks[] = {
        malloc(10),       calloc(2, 5), realloc(NULL, 10), reallocarray(NULL, 2, 5),
        memalign(64, 10), valloc(10),   pvalloc(10),       aligned_alloc(64, 64),
        strdup("text"),   aligned,
    };
    CHECK(hppop() == 0 && stats_of(heap).live_blocks == 10);
    CHECK(hpcontains(HPSTANDARD, malloc(10)) == 1);
    blocks[0] = realloc(blocks[0], 100000);
    for (int i = 0; i < 10; i++)
        CHECK(hpcontains(heap, blocks[i]) == 1);
    cfree(blocks[0]);
    free_sized(blocks[1], 10);
    free_aligned_sized(blocks[7], 64, 64);
    free(blocks[8]);
    hpfree(blocks[9]);
    CHECK(stats_of(heap).live_blocks == 5 && hpdestroy(heap) == 0);
}

CASE(malloc_follows_arenas_and_signal_scopes)
{
    HEAPID sigok = heap_with(HPATTR_SIGOK);
    tenure_arena *arena = tenure_arena_create(HPDEFAULT);
    size_t before = stats_of(HPSTANDARD).live_blocks;
    CHECK(tenure_arena_enter(arena) == 0);
    char *kept = strdup("kept"), *zeros = realloc(calloc(100, 1), 5000);
    CHECK(tenure_signal_enter() == 0 && hpcontains(sigok, malloc(10)) == 1);
    CHECK(tenure_signal_leave() == 0 && tenure_arena_leave() == 0);
    CHECK(stats_of(HPSTANDARD).live_blocks == before && tenure_arena_destroy(arena) == 0);
    CHECK(strcmp(kept, "kept") == 0 && is_filled(zeros, 0, 100));
    CHECK(malloc_usable_size(zeros) >= 5000);
    free(kept);
    free(zeros);
}

CASE(a_heap_may_live_in_a_block_of_another)
{
    for (unsigned size = 64 * KIB; size <= 64 * MIB; size *= 32) {
        _heap_attr attr = {0, 0, malloc(size), size, 0, 0, 0};
        HEAPID heap = hpcreate(&attr);
        CHECK(hppush(heap) == 0);
        char *block = malloc(100);
        CHECK(block > attr.area && block < attr.area + size);
        free(block);
        CHECK(malloc(100) && hppop() == 0 && hpdestroy(heap) == 0);
        free(memset(attr.area, 0xff, size));
    }
}

CASE(copies_of_strings_follow_the_heap_stack)
{
    HEAPID heap = heap_with(0);
    char unterminated[] = {'a', 'b', 'c'};
    CHECK(hppush(heap) == 0);
    CHECK(strcmp(strdup("text"), "text") == 0 && strcmp(strdup(""), "") == 0);
    CHECK(strcmp(strndup("text", huge), "text") == 0 && strcmp(strndup("text", 0), "") == 0);
    CHECK(strcmp(strndup(unterminated, 3), "abc") == 0 && wcscmp(wcsdup(L"wide"), L"wide") == 0);
    CHECK(stats_of(heap).live_blocks == 6 && hplimit(heap, 0) == 0);
    while (strdup("text"))
        ;
    FAILS(strdup("text"), NULL, ENOMEM);
    FAILS(strndup("text", 4), NULL, ENOMEM);
    FAILS(wcsdup(L"w"), NULL, ENOMEM);
}

CASE(the_librarys_own_memory_stays_out_of_a_pushed_heap)
{
    HEAPID heap = heap_with(0);
    _heap_attr attr;
    hpattr(&attr);
    CHECK(hppush(heap) == 0 && hpusage(stdout) == 0);
    CHECK(hppush(hpcreatenamed(&attr, "inner")) == 0 && tenure_arena_create(HPSTANDARD));
    CHECK(stats_of(heap).live_blocks == 0 && stats_of(HPDEFAULT).live_blocks == 0);
}

CASE(zero_sizes_and_null_act_as_in_glibc)
{
    void *first = malloc(zero), *second = calloc(zero, 5), *third = realloc(NULL, zero);
    CHECK(first && second && third && first != second && second != third);
    size_t before = stats_of(HPSTANDARD).live_blocks;
    CHECK(realloc(first, zero) == NULL && stats_of(HPSTANDARD).live_blocks == before - 1);
    CHECK(malloc_usable_size(NULL) == 0);
    free(NULL);
}

CASE(impossible_sizes_give_enomem_and_keep_the_block)
{
    void *volatile block = memset(malloc(100), 7, 100), *out = &out;
    FAILS(malloc(huge), NULL, ENOMEM);
    FAILS(malloc(huge / 2 - 100), NULL, ENOMEM);
    FAILS(malloc(huge >> 10), NULL, ENOMEM);
    FAILS(calloc(huge / 2 + 2, 2), NULL, ENOMEM);
    FAILS(realloc(block, huge), NULL, ENOMEM);
    FAILS(realloc(block, huge / 2 - 100), NULL, ENOMEM);
    FAILS(reallocarray(block, huge / 2 + 1, 2), NULL, ENOMEM);
    FAILS(memalign(64, huge), NULL, ENOMEM);
    FAILS(aligned_alloc(huge / 4 + 1, 8), NULL, ENOMEM);
    FAILS(pvalloc(huge), NULL, ENOMEM);
    CHECK(posix_memalign(&out, 64, huge) == ENOMEM && out == &out && is_filled(block, 7, 100));
}

CASE(alignments_are_met_or_refused)
{
    size_t page = sysconf(_SC_PAGESIZE);
    void *block;
    for (size_t align = 8; align <= 64 * MIB; align *= 2) {
        for (size_t size = 0; size < MIB; size = size * 9 + 1) {
            CHECK(posix_memalign(&block, align, size) == 0 && (uintptr_t)block % align == 0);
            CHECK(malloc_usable_size(block) >= size && (uintptr_t)block % 16 == 0);
            block = realloc(memset(block, 7, size), size + 100);
            CHECK(is_filled(block, 7, size));
            free(block);
        }
    }
    CHECK(posix_memalign(&block, 4, 8) == EINVAL && posix_memalign(&block, odd, 8) == EINVAL);
    FAILS(aligned_alloc(odd, 96), NULL, EINVAL);
    FAILS(aligned_alloc(zero, 96), NULL, EINVAL);
    FAILS(memalign(huge, 8), NULL, EINVAL);
    CHECK((block = memalign(odd, 8)) && (uintptr_t)block % 64 == 0 && memalign(zero, 8));
    CHECK((block = valloc(1)) && (uintptr_t)block % page == 0);
    CHECK(malloc_usable_size(pvalloc(page + 1)) >= 2 * page);
    CHECK(tenure_arena_enter(tenure_arena_create(HPDEFAULT)) == 0);
    for (size_t size = 1; size < 64; size++)
        CHECK((block = memalign(2, size)) && (uintptr_t)block % 16 == 0);
}

CASE(the_usable_size_may_be_used_and_is_kept_by_realloc)
{
    for (size_t size = 1; size < 8 * MIB; size = size * 3 + 1) {
        char *block = malloc(size);
        size_t usable = malloc_usable_size(block);
        block = realloc(memset(block, 7, usable), usable * 2);
        CHECK(usable >= size && is_filled(block, 7, usable));
        free(memset(block, 0xff, usable * 2));
        CHECK(is_filled(block = calloc(usable, 2), 0, usable * 2));
        free(block);
    }
}

CASE(success_and_free_leave_errno_alone)
{
    errno = EDOM;
    for (size_t size = 1; size < GIB; size *= 7)
        free(realloc(malloc(size), size + size / 2));
    CHECK(errno == EDOM);
}

CASE(malloc_trim_gives_memory_back)
{
    void *blocks[1000];
    for (int i = 0; i < 1000; i++)
        blocks[i] = malloc(i * 8);
    for (int i = 0; i < 1000; i++)
        free(blocks[i]);
    CHECK(malloc_trim(0) == 1 && stats_of(HPSTANDARD).held_bytes < 200 * KIB);
    CHECK(malloc_trim(0) == 0);
}

static void churn(int mark)
{
    static const size_t sizes[] = {24, 24, 24, 200, 3000, 40000};
    char *blocks[6];
    for (int i = 0; i < 6; i++)
        blocks[i] = memset(i % 2 ? malloc(sizes[i]) : calloc(1, sizes[i]), mark, 24);
    for (int i = 0; i < 6; i++) {
        blocks[i] = realloc(blocks[i], sizes[5 - i]);
        CHECK(is_filled(blocks[i], mark, 24));
        free(blocks[i]);
    }
}

CASE(handlers_may_call_malloc)
{
    storm(churn);
}

static _Atomic int is_over;

static void *churn_until_over(void *mark)
{
    do
        churn((long)mark);
    while (!is_over);
    return NULL;
}

CASE(the_child_of_a_fork_allocates_while_the_parents_threads_were)
{
    pthread_t threads[2];
    for (long i = 0; i < 2; i++)
        CHECK(pthread_create(&threads[i], NULL, churn_until_over, (void *)i) == 0);
    for (int round = 0; round < 30; round++) {
        int status;
        pid_t child = fork();
        if (child == 0) {
            alarm(100);
            is_over = 1;
            churn(5);
            on_a_thread(churn_until_over, (void *)6);
            malloc_trim(0);
            CHECK(hpdestroy(heap_with(0)) == 0 && hpusage(fopen("/dev/null", "w")) == 0);
            exit(0);
        }
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    is_over = 1;
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
}

static pthread_key_t late_key;

static void allocate_in_every_round(void *block)
{
    static _Thread_local int rounds;
    CHECK(hpcontains(HPSTANDARD, block) == (rounds > 0));
    free(block);
    churn(1);
    if (++rounds < 4)
        pthread_setspecific(late_key, malloc(100));
}

static void *exit_with_a_heap_pushed(void *heap)
{
    CHECK(hppush(heap) == 0 && pthread_setspecific(late_key, malloc(100)) == 0);
    return NULL;
}

CASE(exiting_threads_allocate_to_the_end_and_leave_nothing)
{
    HEAPID heap = heap_with(HPATTR_SHARED);
    CHECK(pthread_key_create(&late_key, allocate_in_every_round) == 0);
    on_a_thread(exit_with_a_heap_pushed, heap);
    malloc_trim(0);
    size_t before = stats_of(HPSTANDARD).live_blocks;
    for (int i = 0; i < 100; i++)
        on_a_thread(exit_with_a_heap_pushed, heap);
    malloc_trim(0);
    CHECK(stats_of(HPSTANDARD).live_blocks == before && hpdestroy(heap) == 0);
}
