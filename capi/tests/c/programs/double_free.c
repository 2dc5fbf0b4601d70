/* Frees a block twice, in a heap with the flags FLAGS. */
#include <multheap.h>
#include <pthread.h>
#include <signal.h>

static inline void reach_a_cancellation_point(int number)
{
    (void)number;
    pthread_testcancel();
}

int main(void)
{
    _heap_attr attr;
    hpattr(&attr);
    attr.flags = FLAGS;
    void *block = hpalloc(hpcreatenamed(&attr, "careless"), 32);
#ifdef CANCELLED
    signal(SIGABRT, reach_a_cancellation_point);
    pthread_cancel(pthread_self());
#endif
    hpfree(block);
    hpfree(block);
    return 0;
}
