// Keeps its whole state in vector registers, AVX where there is any, under a rounding mode of its own.
// flags: -frounding-math -lm
#include "include/work.h"

#include <fenv.h>

typedef double lanes __attribute__((vector_size(32)));

__attribute__((target_clones("avx", "default"))) static uint64_t iterate(long steps) {
    lanes x = {0.1, 0.2, 0.3, 0.4}, sum = x;
    for (; steps; steps--) {
        x = 3.9 * x * (1 - x);
        sum += x;
    }
    uint64_t bits[4];
    memcpy(bits, &sum, sizeof bits);
    return mix(mix(bits[0], bits[1]), mix(bits[2], bits[3]));
}

int main(int argc, char **argv) {
    CHECK(fesetround(FE_TOWARDZERO) == 0);
    uint64_t state = iterate(scaled(argc, argv, 700000000));
    CHECK(fegetround() == FE_TOWARDZERO);
    return finish(state);
}
