/* In many fresh processes, a handler calls malloc in the middle of the very first
 * malloc. The trap flag of x86-64 raises SIGTRAP after every instruction. */
#define _GNU_SOURCE
#include <signal.h>
#include <sys/wait.h>
#include <ucontext.h>

#include "check.h"

#define TRAP_FLAG 0x100

static volatile long steps_left;
static char *volatile inner;
static int interruptions;

static void step(int number, siginfo_t *info, void *context)
{
    (void)number, (void)info;
    greg_t *flags = &((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL];
    *flags = steps_left > 0 ? *flags | TRAP_FLAG : *flags & ~TRAP_FLAG;
    if (steps_left-- == 0)
        CHECK((inner = malloc(32)));
}

/* Exits with 0 if the handler ran during the call, and with 3 if the call was over by then. */
static void interrupt_after(long steps)
{
    struct sigaction action = {.sa_sigaction = step, .sa_flags = SA_SIGINFO};
    CHECK(sigaction(SIGTRAP, &action, NULL) == 0);
    alarm(100);
    steps_left = steps;
    errno = EDOM;
    raise(SIGTRAP);
    char *outer = malloc(32);
    steps_left = -1;
    CHECK(outer && outer != inner && errno == EDOM);
    free(outer);
    free(inner);
    _exit(inner ? 0 : 3);
}

/* This runs before any constructor, so nothing has allocated yet. */
static void sweep(void)
{
    for (long steps = 1;; steps += steps / 4 + 3) {
        int status;
        pid_t child = fork();
        if (child == 0)
            interrupt_after(steps);
        CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status));
        if (WEXITSTATUS(status) == 3)
            return;
        CHECK(status == 0);
        interruptions++;
    }
}
__attribute__((used, section(".preinit_array"))) static void (*first)(void) = sweep;

CASE(count_the_interruptions)
{
    printf("%d", interruptions);
}
