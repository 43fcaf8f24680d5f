// Keeps touching 70,000 pages, no two of them adjacent: more runs than a process may have mappings.
#include "include/work.h"

#include <sys/mman.h>

#define RUNS 70000

int main(int argc, char **argv) {
    size_t bytes = RUNS * 2 * PAGE;
    char *space = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(space != MAP_FAILED && (madvise(space, bytes, MADV_NOHUGEPAGE) == 0 || errno == EINVAL));
    for (size_t run = 0; run < RUNS; run++) space[run * 2 * PAGE + run % 64 * 64] = run;
    uint64_t state = 1;
    for (long round = scaled(argc, argv, 2000); round; round--) {
        for (size_t run = 0; run < RUNS; run++) state = mix(state, space[run * 2 * PAGE + run % 64 * 64]);
    }
    return finish(state);
}
