// A statically linked program that sorts.
// flags: -static
#include "include/work.h"

static uint64_t values[20000];

static int compare(const void *a, const void *b) {
    uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
    return (x > y) - (x < y);
}

int main(int argc, char **argv) {
    uint64_t state = 1;
    for (long round = scaled(argc, argv, 800); round; round--) {
        for (size_t i = 0; i < COUNT(values); i++) values[i] = state = mix(state, i);
        qsort(values, COUNT(values), sizeof *values, compare);
        for (size_t i = 1; i < COUNT(values); i++) CHECK(values[i - 1] <= values[i]);
        state ^= values[100];
    }
    return finish(state);
}
