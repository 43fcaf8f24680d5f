// Keeps equal tables in private memory, in shared memory, and in ranges that a fork drops or blanks.
#include "include/work.h"

#include <sys/mman.h>

#define WORDS 8192

static uint64_t *table(int sharing, int advice) {
    void *start = mmap(NULL, WORDS * 8, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
    CHECK(start != MAP_FAILED && madvise(start, WORDS * 8, advice) == 0);
    return start;
}

int main(int argc, char **argv) {
    uint64_t *tables[] = {table(MAP_PRIVATE, MADV_NORMAL), table(MAP_SHARED, MADV_NORMAL),
                          table(MAP_PRIVATE, MADV_DONTFORK), table(MAP_PRIVATE, MADV_WIPEONFORK)};
    uint64_t state = 1;
    for (long round = scaled(argc, argv, 130000); round; round--) {
        size_t place = state % WORDS;
        uint64_t old = tables[0][place];
        state = churn(state ^ old, 10);
        for (size_t i = 0; i < COUNT(tables); i++) {
            CHECK(tables[i][place] == old);
            tables[i][place] = state;
        }
    }
    return finish(state);
}
