/* Runs `work` in a loop while two timers' handlers, which may nest, run it too. */
#include <signal.h>
#include <time.h>

static void (*storm_work)(int depth);
static volatile sig_atomic_t storm_depth, storm_hits;

static void storm_handler(int number)
{
    (void)number;
    storm_work(++storm_depth);
    storm_depth--;
    storm_hits++;
}

static void storm_arm(timer_t timer, long nanoseconds)
{
    struct itimerspec once = {.it_value.tv_nsec = nanoseconds};
    CHECK(timer_settime(timer, 0, &once, NULL) == 0);
}

/* The loop arms each shot, so the handlers cannot starve it on a slow machine. */
static void storm(void (*work)(int depth))
{
    const int numbers[2] = {SIGUSR1, SIGUSR2};
    timer_t timers[2];
    storm_work = work;
    for (int i = 0; i < 2; i++) {
        struct sigaction action = {.sa_handler = storm_handler};
        struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = numbers[i]};
        CHECK(sigaction(numbers[i], &action, NULL) == 0);
        CHECK(timer_create(CLOCK_MONOTONIC, &event, &timers[i]) == 0);
    }
    for (long round = 0; round < 1500; round++) {
        storm_hits = 0;
        storm_arm(timers[0], 30000 + round * 7);
        storm_arm(timers[1], 20000 + round * 31);
        /* A nested handler may lose the outer one's count, so one hit is enough. */
        while (!storm_hits)
            work(0);
    }
    for (int i = 0; i < 2; i++)
        CHECK(timer_delete(timers[i]) == 0);
}
