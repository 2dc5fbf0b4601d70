/* What glibc allocates for itself outlives the heap that was pushed meanwhile. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <iconv.h>
#include <locale.h>
#include <tenure.h>
#include <time.h>
#include <wchar.h>

#include "outlives.h"

static void *identity(void *value)
{
    return value;
}

static void start_a_thread(void)
{
    CHECK(on_a_thread(identity, &case_count) == &case_count);
}

CASE(a_threads_records)
{
    outlives_a_heap(start_a_thread);
}

static void set_many_keys(void)
{
    for (int i = 0; i < 100; i++) {
        pthread_key_t key;
        CHECK(pthread_key_create(&key, NULL) == 0 && pthread_setspecific(key, &case_count) == 0);
    }
}

CASE(the_values_of_pthread_keys)
{
    outlives_a_heap(set_many_keys);
}

static void open_libraries(void)
{
    CHECK(dlsym(dlopen("libm.so.6", RTLD_NOW | RTLD_GLOBAL), "cos"));
    CHECK(!dlopen("libtenure_missing.so", RTLD_NOW) && strstr(dlerror(), "missing"));
}

CASE(the_loaders_records)
{
    outlives_a_heap(open_libraries);
}

static void use_a_locale(void)
{
    wchar_t wide;
    CHECK(setlocale(LC_ALL, "C.UTF-8") && mbtowc(&wide, "\xc3\xa9", 2) == 2 && wide == 0xe9);
    CHECK(iconv_close(iconv_open("UTF-16", "UTF-8")) == 0);
}

CASE(locales_and_converters)
{
    outlives_a_heap(use_a_locale);
}

static void convert(void)
{
    static const char *const sets[] = {"UTF-16", "UTF-32", "UTF-7", "UNICODE", "ISO-2022-JP", "ISO646-DE"};
    static iconv_t converters[6];
    for (int i = 0; i < 6; i++) {
        char text[] = "hi", bytes[32], *from = text, *to = bytes;
        size_t left = 2, room = sizeof bytes;
        if (!converters[i])
            CHECK((converters[i] = iconv_open(sets[i], "UTF-8")) != (iconv_t)-1);
        CHECK(iconv(converters[i], &from, &left, &to, &room) == 0 && left == 0);
    }
}

CASE(converters_that_stay_open)
{
    outlives_a_heap(convert);
}

static void write_wide_text(void)
{
    static FILE *file;
    CHECK(file || (file = fopen("/dev/null", "w,ccs=UTF-16")));
    CHECK(fputws(L"text", file) >= 0 && fflush(file) == 0);
}

CASE(a_streams_converter)
{
    outlives_a_heap(write_wide_text);
}

static void unwind(void)
{
    static void *no_frames[1];
    void *frames[4];
    void (*register_table)(void *) = dlsym(dlopen("libgcc_s.so.1", RTLD_NOW), "__register_frame_table");
    CHECK(register_table);
    register_table(no_frames);
    CHECK(backtrace(frames, 4) > 1);
}

CASE(the_unwinders_records)
{
    outlives_a_heap(unwind);
}

static void tell_the_time(void)
{
    time_t epoch = 0;
    CHECK(setenv("TZ", "EAST-3", 1) == 0);
    struct tm *local = localtime(&epoch);
    CHECK(local->tm_hour == 3 && strcmp(local->tm_zone, "EAST") == 0);
}

CASE(the_environment_and_the_time_zone)
{
    outlives_a_heap(tell_the_time);
}

static void do_nothing(void) {}

static void register_handlers(void)
{
    for (int i = 0; i < 100; i++)
        CHECK(atexit(do_nothing) == 0 && pthread_atfork(do_nothing, NULL, NULL) == 0);
}

CASE(handlers_for_exit_and_fork)
{
    outlives_a_heap(register_handlers);
}

static void use_streams(void)
{
    static FILE *file;
    CHECK(file || (file = tmpfile()));
    CHECK(fputs("text", file) >= 0 && puts("text") >= 0 && getchar() == EOF && fflush(NULL) == 0);
}

CASE(streams_and_their_buffers)
{
    outlives_a_heap(use_streams);
}

CASE(standard_streams_that_were_replaced)
{
    CHECK(hpdestroy(heap_with(0)) == 0);
    CHECK(freopen("/dev/null", "r", stdin) && (stdout = tmpfile()));
    outlives_a_heap(use_streams);
}

CASE(a_heap_needs_no_standard_stream)
{
    CHECK(fclose(stdin) == 0 && fclose(stdout) == 0 && fclose(stderr) == 0);
    stdin = stdout = stderr = NULL;
    outlives_a_heap(start_a_thread);
}

CASE(an_entered_arena_does_not_keep_its_heap)
{
    HEAPID heap = heap_with(0);
    tenure_arena *arena = tenure_arena_create(heap);
    CHECK(tenure_arena_enter(arena) == 0);
    use_streams();
    CHECK(tenure_arena_leave() == 0 && tenure_arena_destroy(arena) == 0);
    CHECK(stats_of(heap).live_blocks == 0 && hptrim(heap) == 0 && stats_of(heap).held_bytes <= 16 * KIB);
    CHECK(hpdestroy(heap) == 0);
}

CASE(a_full_heap_does_not_stop_glibc)
{
    HEAPID heap = heap_with(0);
    CHECK(hplimit(heap, 0) == 0 && hppush(heap) == 0);
    while (malloc(1))
        ;
    start_a_thread();
    open_libraries();
}

CASE(a_buffer_that_glibc_grows_stays_in_the_callers_heap)
{
    HEAPID heap = heap_with(0);
    char text[] = "a line that is longer than the buffer which it is read into\n";
    size_t size = 1;
    CHECK(hppush(heap) == 0);
    char *line = malloc(size);
    CHECK(getline(&line, &size, fmemopen(text, sizeof text, "r")) > 0 && strcmp(line, text) == 0);
    CHECK(hpcontains(heap, line) == 1 && stats_of(heap).live_blocks == 1);
}

/* This runs before the library's constructor. */
static void use_early(int argc, char **argv, char **environment)
{
    (void)environment;
    if (argc > 1 && strcmp(argv[1], "a_heap_from_before_every_constructor") == 0)
        outlives_a_heap(register_handlers);
}
__attribute__((used, section(".preinit_array"))) static void (*first)(int, char **, char **) = use_early;

CASE(a_heap_from_before_every_constructor) {}
