/* Holds memory at exit from known functions. With -DPLUGIN=name it is a library with that function. */
#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

#define HOLDS(name, count, size)                 \
    __attribute__((noinline)) void name(void)    \
    {                                            \
        for (int i = 0; i < count; i++) {        \
            void *volatile block = malloc(size); \
            if (!block)                          \
                abort();                         \
        }                                        \
    }

#ifdef PLUGIN
HOLDS(PLUGIN, 10, 2048)
#else
HOLDS(holds_small_blocks, 1000, 64)
HOLDS(holds_large_blocks, 64, 8 << 20)

/* The arguments are pairs of a library and its function. Each but the last is unloaded again. */
int main(int argc, char **argv)
{
    holds_small_blocks();
    holds_large_blocks();
    for (int i = 1; i + 1 < argc; i += 2) {
        void *library = dlopen(argv[i], RTLD_NOW);
        if (!library)
            return 1;
        ((void (*)(void))dlsym(library, argv[i + 1]))();
        if (i + 2 < argc)
            dlclose(library);
    }
    close(STDERR_FILENO);
    return chdir("/");
}
#endif
