/* A program with a malloc of its own, which takes precedence over a preloaded one. */
#define _GNU_SOURCE
#include <wchar.h>

#include "check.h"

static _Alignas(16) char pool[1 << 20];
static size_t used;

static int is_ours(void *block)
{
    return (uintptr_t)block - (uintptr_t)pool < sizeof pool;
}

void *malloc(size_t size)
{
    char *block = pool + used;
    used += (size + 16) / 16 * 16;
    return used <= sizeof pool / 2 ? block : NULL;
}

void *calloc(size_t count, size_t size)
{
    return malloc(count * size);
}

void *realloc(void *old, size_t size)
{
    void *block = malloc(size);
    return old && block ? memmove(block, old, size) : block;
}

void free(void *block)
{
    CHECK(!block || is_ours(block));
}

CASE(what_glibc_builds_on_malloc_uses_the_programs)
{
    CHECK(is_ours(strdup("text")) && is_ours(strndup("text", 2)) && is_ours(wcsdup(L"text")));
    CHECK(is_ours(reallocarray(NULL, 2, 8)));
}
