// Updates a table at random, in transparent huge pages where the kernel grants them.
#include "include/work.h"

#include <sys/mman.h>

#define WORDS (4 * MIB)

int main(int argc, char **argv) {
    uint64_t *table = aligned_alloc(2 * MIB, WORDS * 8), state = 1, sum = 0;
    CHECK(table && (madvise(table, WORDS * 8, MADV_HUGEPAGE) == 0 || errno == EINVAL));
    memset(table, 0, WORDS * 8);
    for (long left = scaled(argc, argv, 110000000); left; left--) {
        state = mix(state, left);
        table[state % WORDS] += state;
        sum += state;
    }
    for (size_t i = 0; i < WORDS; i++) sum -= table[i];
    CHECK(sum == 0);
    return finish(state);
}
