// Keeps rewriting every page of a buffer, whose size in MiB is the second argument.
// A third argument asks for huge pages.
#include "../include/work.h"

#include <sys/mman.h>

int main(int argc, char **argv) {
    size_t bytes = (argc > 2 ? atol(argv[2]) : 8) * MIB, words = bytes / 8;
    uint64_t *buffer = aligned_alloc(2 * MIB, bytes), state = 1;
    CHECK(buffer);
    madvise(buffer, bytes, argc > 3 ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    memset(buffer, 1, bytes);
    size_t place = 0;
    for (long left = scaled(argc, argv, 800000000); left; left--) {
        buffer[place] = state = mix(state, buffer[place]);
        if (++place == words) place = 0;
    }
    return finish(state);
}
