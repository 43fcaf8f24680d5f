// Computes in registers for most of its run, and only then starts to chase pointers.
#include "include/work.h"

static uint32_t next[1 << 16];

static __attribute__((noinline)) uint64_t chase(uint32_t place, long steps) {
    for (; steps; steps--) place = next[place];
    return place;
}

int main(int argc, char **argv) {
    uint64_t state = 1;
    for (long round = scaled(argc, argv, 11000); round; round--) state = churn(state, 100);
    for (size_t i = 0; i < COUNT(next); i++) next[i] = (i * 20077 + 12345) % COUNT(next);
    for (long round = scaled(argc, argv, 2500); round; round--) {
        state = mix(state, chase(state % COUNT(next), 40000));
    }
    return finish(state);
}
