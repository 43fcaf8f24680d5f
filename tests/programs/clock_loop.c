// Reads the clock in a tight loop. It must never go backwards.
#include "include/work.h"

#include <time.h>

int main(int argc, char **argv) {
    uint64_t state = 1;
    int64_t last = 0;
    for (long left = scaled(argc, argv, 50000000); left; left--) {
        struct timespec time;
        CHECK(clock_gettime(CLOCK_MONOTONIC, &time) == 0);
        int64_t now = time.tv_sec * 1000000000 + time.tv_nsec;
        CHECK(now >= last);
        last = now;
        state = mix(state, left);
    }
    return finish(state);
}
