/* The check that the tests of glibc's own blocks share. */
#include <tenure.h>

#include "check.h"

/* Nothing of use's first run may stay in the heap, so its second run survives the heap. */
static void outlives_a_heap(void (*use)(void))
{
    HEAPID heap = heap_with(0);
    CHECK(hppush(heap) == 0);
    use();
    CHECK(hppop() == 0 && stats_of(heap).live_blocks == 0 && hpdestroy(heap) == 0);
    for (size_t size = 16; size < MIB; size += size / 4)
        memset(malloc(size), 0xff, size);
    use();
}
