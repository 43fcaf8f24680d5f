// Plants a slowdown in a real program: preloaded, it repeats calls of one library function until they have added
// the share $PLANTED to the program's time. Build it with FUNCTION, which must be safe to repeat; TYPE, that of its
// arguments and result; and BATCH, the number of calls between two readings of the clock.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <time.h>

#define QUOTED(name) #name
#define NAME(name) QUOTED(name)

static TYPE (*real)(TYPE, TYPE, TYPE);
static double share, started, added;
static long calls;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

__attribute__((constructor)) static void start(void) {
    share = getenv("PLANTED") ? atof(getenv("PLANTED")) : 0;
    started = now();
}

TYPE FUNCTION(TYPE a, TYPE b, TYPE c) {
    if (!real) real = dlsym(RTLD_NEXT, NAME(FUNCTION));
    if (++calls % BATCH == 0) {
        for (double before = now(); added < share * (before - started - added);) {
            for (long repeat = 0; repeat < BATCH; repeat++) real(a, b, c);
            double after = now();
            added += after - before;
            before = after;
        }
    }
    return real(a, b, c);
}
