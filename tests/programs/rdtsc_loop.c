// Reads the time-stamp counter in a tight loop.
#include "include/work.h"

#include <x86intrin.h>

static volatile uint64_t latest;

int main(int argc, char **argv) {
    uint64_t state = 1;
    for (long left = scaled(argc, argv, 100000000); left; left--) {
        latest = __rdtsc();
        state = mix(state, left);
    }
    return finish(state);
}
