// Rewrites every page of a buffer as fast as it can, which is the worst case for a snapshot.
// Usage: rewriter MILLIONS_OF_WORDS MEBIBYTES
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    size_t words = (size_t)atol(argv[2]) << 17, place = 0;
    uint64_t *buffer = calloc(words, sizeof *buffer), state = 1;
    if (!buffer) return 1;
    for (long left = atol(argv[1]) * 1000000; left > 0; left--) {
        state = (state ^ buffer[place]) * 0x9e3779b97f4a7c15;
        buffer[place] = state ^= state >> 29;
        if (++place == words) place = 0;
    }
    printf("%llx\n", (unsigned long long)state);
}
