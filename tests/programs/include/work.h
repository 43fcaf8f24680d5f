// What the test programs share. Each does a fixed amount of work, scaled by its optional argument
// (1 is over a second of CPU time), prints a checksum, and exits 0 unless a check of its own fails.
#define _GNU_SOURCE
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define PAGE 4096UL
#define MIB (1UL << 20)

#define CHECK(condition)                                                                  \
    do {                                                                                  \
        if (!(condition)) {                                                               \
            fprintf(stderr, "%s:%d: %s (errno %d)\n", __FILE__, __LINE__, #condition, errno); \
            exit(1);                                                                      \
        }                                                                                 \
    } while (0)

static inline long scaled(int argc, char **argv, long amount) {
    long result = amount * (argc > 1 ? atof(argv[1]) : 1);
    return result > 0 ? result : 1;
}

static inline uint64_t mix(uint64_t state, uint64_t word) {
    state = (state ^ word) * 0x9e3779b97f4a7c15;
    return state ^ state >> 29;
}

// Computes for roughly this many microseconds, in registers alone.
static __attribute__((noinline, unused)) uint64_t churn(uint64_t state, long microseconds) {
    for (long step = 0; step < microseconds * 600; step++) state = mix(state, step);
    return state;
}

// A file that has a name while the program runs, so that a restart can open it again.
static inline int scratch_file(char path[static 256]) {
    snprintf(path, 256, "%s/probe-test-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    int file = mkstemp(path);
    CHECK(file >= 0);
    return file;
}

static inline int finish(uint64_t checksum) {
    printf("%016" PRIx64 "\n", checksum);
    return 0;
}
