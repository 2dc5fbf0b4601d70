/* Frees a block twice, in a heap with the flags FLAGS. */
#include <multheap.h>
#include <pthread.h>

int main(void)
{
    _heap_attr attr;
    hpattr(&attr);
    attr.flags = FLAGS;
    void *block = hpalloc(hpcreatenamed(&attr, "careless"), 32);
#ifdef CANCELLED
    pthread_cancel(pthread_self());
#endif
    hpfree(block);
    hpfree(block);
    return 0;
}
