/* Uses the copies of module.c, and the locale, that the test has put in the current directory. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <iconv.h>
#include <locale.h>
#include <nss.h>
#include <pwd.h>

#include "outlives.h"

static void find_a_user(void)
{
    struct passwd *user = getpwnam("someone");
    CHECK(user && user->pw_uid == 4242 && strcmp(user->pw_name, "someone") == 0);
}

CASE(an_nss_module)
{
    /* No other service is asked, not even nscd. */
    CHECK(__nss_configure_lookup("passwd", "mock") == 0);
    outlives_a_heap(find_a_user);
}

static void open_a_converter(void)
{
    CHECK(iconv_open("MOCK", "UTF-8") != (iconv_t)-1);
}

CASE(a_gconv_module_in_any_directory)
{
    outlives_a_heap(open_a_converter);
}

static void read_german(void)
{
    wchar_t wide[2];
    CHECK(setlocale(LC_CTYPE, "din") && mbstowcs(wide, "{", 2) == 1 && wide[0] == 0xe4);
}

CASE(a_locales_converter)
{
    outlives_a_heap(read_german);
}

/* The library may get the addresses of the module, and the other way round. */
CASE(other_libraries_follow_the_stack)
{
    HEAPID heap = heap_with(0);
    CHECK(hppush(heap) == 0);
    for (int i = 0; i < 4; i++) {
        void *library = dlopen(i % 2 ? "./libnss3.so" : "./libnss_mock.so.2", RTLD_NOW);
        void *(*block)(void) = dlsym(library, "plain_block");
        CHECK(library && block && hpcontains(heap, block()) == i % 2 && dlclose(library) == 0);
    }
}
