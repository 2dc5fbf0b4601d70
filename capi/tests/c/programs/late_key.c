/* Opens the library once the pthread keys that need no allocation are gone. */
#include <dlfcn.h>
#include <malloc.h>
#include <multheap.h>
#include <signal.h>
#include <tenure.h>

#include "check.h"

#define FOUND(function) ((__typeof__(function) *)dlsym(library, #function))

static void *library;
static HEAPID heap;
static __typeof__(hppush) *push;
static __typeof__(hppop) *pop;
static __typeof__(hperror) *last_error;

static void open_library(void)
{
    pthread_key_t key;
    for (int i = 0; i < 40; i++)
        CHECK(pthread_key_create(&key, NULL) == 0);
    CHECK((library = dlopen(getenv("LIBRARY"), RTLD_NOW)));
    push = FOUND(hppush);
    pop = FOUND(hppop);
    last_error = FOUND(hperror);
    _heap_attr attr;
    FOUND(hpattr)(&attr);
    attr.flags = HPATTR_SHARED;
    CHECK((heap = FOUND(hpcreate)(&attr)));
}

static void handler(int number)
{
    (void)number;
    CHECK(push(heap) == 0 && pop() == 0);
    CHECK(pop() == -1 && strstr(last_error(), "heap"));
}

static void *take_a_signal(void *unused)
{
    FOUND(tenure_prepare_thread)();
    size_t before = mallinfo2().uordblks;
    raise(SIGUSR1);
    CHECK(mallinfo2().uordblks == before);
    return unused;
}

CASE(a_handler_on_a_prepared_thread_never_reaches_malloc)
{
    open_library();
    signal(SIGUSR1, handler);
    on_a_thread(take_a_signal, NULL);
}

static void *push_and_exit(void *unused)
{
    CHECK(push(heap) == 0);
    return unused;
}

CASE(an_exit_pops_what_the_thread_left)
{
    open_library();
    on_a_thread(push_and_exit, NULL);
    CHECK(FOUND(hpdestroy)(heap) == 0);
}
