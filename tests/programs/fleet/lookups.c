// Three phases that read tables of random numbers. The heaviest has the smallest table, so a short prefix of
// its probe covers most of the run, while the whole probe is some megabytes that do not compress.
#include <stdint.h>
#include <stdio.h>
#include <time.h>

#define SMALL (1 << 10)
#define LARGE (1 << 18)
#define LOOKUPS 200000

static uint64_t small[SMALL], first[LARGE], second[LARGE];
static uint64_t state = 88172645463325252u;

static inline uint64_t next(uint64_t x) {
    x ^= x << 13;
    x ^= x >> 7;
    return x ^ x << 17;
}

static void fill(uint64_t *table, size_t length) {
    for (size_t i = 0; i < length; i++) table[i] = state = next(state);
}

// Each phase needs code of its own. It lasts until the process has used `until` seconds of CPU time.
#define PHASE(name, table)                                                                   \
    __attribute__((noinline, aligned(4096))) static uint64_t name(double until) {            \
        uint64_t sum = 0, x = state;                                                         \
        while (clock() < until * CLOCKS_PER_SEC) {                                           \
            for (int i = 0; i < LOOKUPS; i++) {                                              \
                x = next(x);                                                                 \
                sum += table[x % (sizeof table / sizeof *table)];                            \
            }                                                                                \
        }                                                                                    \
        return sum;                                                                          \
    }

PHASE(read_small, small)
PHASE(read_first, first)
PHASE(read_second, second)

int main(void) {
    fill(small, SMALL);
    fill(first, LARGE);
    fill(second, LARGE);
    uint64_t sum = read_small(1.2);
    sum += read_first(1.5);
    sum += read_second(1.8);
    printf("%d\n", sum != 0);
}
