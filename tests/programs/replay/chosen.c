// Spends its time in functions that glibc chooses by the CPU. A second argument scales the work, and the first says which:
//   strings   by the linker's slots, and by a pointer that it has copied to the heap
//   maths     libm's
//   copies    single calls that outlast a window's warm-up
// flags: -fno-builtin -lm
#include "../include/work.h"

#include <math.h>

static uint64_t strings(long rounds) {
    static char text[4096];
    size_t (*volatile *length)(const char *) = malloc(sizeof *length);
    *length = strlen;
    memset(text, 'x', sizeof text - 1);
    uint64_t state = 1;
    for (long round = 0; round < rounds; round++) {
        state = mix(state, (*length)(text + round % 64) + (strchr(text + round % 32, 'y') == NULL));
    }
    return state;
}

static uint64_t maths(void) {
    double sum = 0;
    for (long round = 1; round < 90000000; round++) sum += exp(-1e-8 * round) * log(round) * sin(1e-8 * round);
    return sum / 1000;
}

static uint64_t copies(void) {
    size_t bytes = 16 * MIB;
    char *from = memset(malloc(bytes), 1, bytes), *to = malloc(bytes);
    for (long round = 0; round < 2500; round++) memcpy(to, from, bytes);
    return to[5];
}

int main(int argc, char **argv) {
    CHECK(argc >= 2);
    return finish(argv[1][0] == 's' ? strings(scaled(argc - 1, argv + 1, 25000000)) : argv[1][0] == 'm' ? maths() : copies());
}
