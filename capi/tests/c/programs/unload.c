/* Opens the library at LIBRARY, and closes it while a thread has a heap pushed. */
#include <dlfcn.h>
#include <multheap.h>

#include "check.h"

#define FOUND(function) ((__typeof__(function) *)dlsym(library, #function))

static void *library;

static void *push_and_close(void *unused)
{
    _heap_attr attr;
    FOUND(hpattr)(&attr);
    CHECK(FOUND(hppush)(FOUND(hpcreate)(&attr)) == 0 && FOUND(hpalloc)(HPDEFAULT, 100));
    CHECK(dlclose(library) == 0);
    return unused;
}

CASE(a_thread_exits_after_dlclose)
{
    CHECK((library = dlopen(getenv("LIBRARY"), RTLD_NOW)));
    CHECK(clearenv() == 0);
    on_a_thread(push_and_close, NULL);
}
