/* Opens the library once the pthread keys that need no allocation are gone. */
#include <dlfcn.h>
#include <malloc.h>
#include <signal.h>

#include "check.h"

static void *(*hpcreate)(void *);
static int (*hpdestroy)(void *), (*hppush)(void *), (*hppop)(void);
static const char *(*hperror)(void);
static void (*prepare_thread)(void);
static void *heap;

static void open_library(void)
{
    pthread_key_t key;
    for (int i = 0; i < 40; i++)
        CHECK(pthread_key_create(&key, NULL) == 0);
    void *library = dlopen(getenv("LIBRARY"), RTLD_NOW);
    CHECK(library);
    hpcreate = dlsym(library, "hpcreate");
    hpdestroy = dlsym(library, "hpdestroy");
    hppush = dlsym(library, "hppush");
    hppop = dlsym(library, "hppop");
    hperror = dlsym(library, "hperror");
    prepare_thread = dlsym(library, "tenure_prepare_thread");
    CHECK((heap = hpcreate(NULL)));
}

static void handler(int number)
{
    (void)number;
    CHECK(hppush(heap) == 0 && hppop() == 0);
    CHECK(hppop() == -1 && strstr(hperror(), "heap"));
}

static void *take_a_signal(void *unused)
{
    prepare_thread();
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
    CHECK(hppush(heap) == 0);
    return unused;
}

CASE(an_exit_pops_what_the_thread_left)
{
    open_library();
    on_a_thread(push_and_exit, NULL);
    CHECK(hpdestroy(heap) == 0);
}
