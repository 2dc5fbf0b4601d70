/* Frees a block twice, in a heap with the flags FLAGS. */
#include <multheap.h>

int main(void)
{
    _heap_attr attr;
    hpattr(&attr);
    attr.flags = FLAGS;
    void *block = hpalloc(hpcreatenamed(&attr, "careless"), 32);
    hpfree(block);
    hpfree(block);
    return 0;
}
