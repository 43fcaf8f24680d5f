// Reserves four terabytes, and touches a few pages of them.
#include "include/work.h"

#include <sys/mman.h>

#define TIB (1UL << 40)

int main(int argc, char **argv) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    char *space = mmap(NULL, 4 * TIB, PROT_NONE, flags, -1, 0);
    CHECK(space != MAP_FAILED && mprotect(space + TIB, 2 * TIB, PROT_READ | PROT_WRITE) == 0);
    CHECK(madvise(space, 4 * TIB, MADV_NOHUGEPAGE) == 0 || errno == EINVAL);
    uint64_t state = 1;
    for (long round = scaled(argc, argv, 13000); round; round--) {
        uint64_t *word = (uint64_t *)(space + TIB + state % 64 * (TIB / 32));
        *word = state = churn(state ^ *word, 100);
    }
    return finish(state);
}
