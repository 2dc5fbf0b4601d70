/* Each case calls the library with a cancellation pending. */
#include <tenure.h>

#include "check.h"

static int finalized;

static void reach_a_cancellation_point(void *value)
{
    (void)value;
    pthread_testcancel();
    finalized++;
}

static void added(void *env, void *value)
{
    (void)env;
    reach_a_cancellation_point(value);
}

static tenure_handle *with_two_finalizers(void)
{
    tenure_handle *handle = tenure_handle_create(NULL, reach_a_cancellation_point);
    CHECK(tenure_handle_add_finalizer(handle, added, NULL) == 0);
    return handle;
}

static void finalize_in_every_way(void)
{
    void *value;
    CHECK(tenure_handle_release(with_two_finalizers()) == 0 && finalized == 2);
    CHECK(tenure_handle_finalize(with_two_finalizers()) == TENURE_DONE && finalized == 4);

    tenure_handle *handle = with_two_finalizers();
    tenure_loan *loan = tenure_handle_borrow(handle, &value);
    CHECK(tenure_handle_release(handle) == 0 && tenure_loan_return(loan) == 0 && finalized == 6);

    handle = with_two_finalizers();
    CHECK(tenure_signal_enter() == 0 && tenure_handle_release(handle) == 0);
    CHECK(tenure_signal_leave() == 0 && tenure_run_deferred() == 1 && finalized == 8);

    tenure_arena *arena = tenure_arena_create(HPSTANDARD);
    CHECK(tenure_arena_enter(arena) == 0 && with_two_finalizers() && tenure_arena_leave() == 0);
    CHECK(tenure_arena_finalize_all(arena) == 0 && finalized == 10);

    HEAPID full = heap_with(0);
    CHECK(hplimit(full, 0) == 0 && hppush(full) == 0);
    while (tenure_handle_create(NULL, reach_a_cancellation_point))
        ;
    CHECK(hppop() == 0 && finalized == 11);
}

CASE(every_finalizer_runs_to_its_end)
{
    with_a_cancellation_pending(finalize_in_every_way);
}

static void report(void)
{
    CHECK(hpusage(stdout) == 0);
}

CASE(the_report_is_written)
{
    with_a_cancellation_pending(report);
}

/* The table of names seeds its hasher and counts the processors. */
static void name_a_heap(void)
{
    _heap_attr attr;
    hpattr(&attr);
    tenure_prepare_thread();
    HEAPID heap = hpcreatenamed(&attr, "first");
    CHECK(heap && hptrim(heap) == 0 && hpdestroy(heap) == 0);
}

CASE(the_first_named_heap_is_created)
{
    with_a_cancellation_pending(name_a_heap);
}

static void allocate(void)
{
    CHECK(hpalloc(HPDEFAULT, 1));
}

CASE(the_first_call_warns_of_a_bad_variable)
{
    CHECK(setenv("TENURE_CHECKS", "unknown", 1) == 0);
    with_a_cancellation_pending(allocate);
}

static void exit_now(void)
{
    exit(0);
}

CASE(the_process_exits_after_its_report)
{
    CHECK(setenv("TENURE_USAGE", "1", 1) == 0);
    allocate();
    with_a_cancellation_pending(exit_now);
    CHECK(!"exit returned");
}

CASE(a_thread_that_disabled_cancellation_keeps_it_so)
{
    int state;
    CHECK(pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state) == 0);
    CHECK(tenure_handle_release(with_two_finalizers()) == 0);
    CHECK(pthread_setcancelstate(state, &state) == 0 && state == PTHREAD_CANCEL_DISABLE);
}
