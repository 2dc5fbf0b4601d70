/* Prints the standard heap's amode, and where a block made before main lies.
 * HEAPDEF is the initializer of _heapdef, if there is to be one. */
#include <multheap.h>
#include <stdint.h>

char area[1 << 20];

#ifdef HEAPDEF
_heap_attr _heapdef = {HEAPDEF};
#endif

static char *early;

__attribute__((constructor(101))) static void allocate_early(void)
{
    early = hpalloc(HPDEFAULT, 100);
}

int main(void)
{
    _heap_attr attr;
    uintptr_t address = (uintptr_t)early;
    /* A zero overflow means the default here, so the heap grows. */
    if (!early || !hpalloc(HPSTANDARD, 2 << 20) || hpgetattr(HPSTANDARD, &attr) != 0)
        return 1;
    printf("%d %s", attr.amode,
           early >= area && early < area + sizeof area ? "area"
           : address < 1u << 24                        ? "below 16M"
           : address < 1u << 31                        ? "below 2G"
                                                       : "above 2G");
    return 0;
}
