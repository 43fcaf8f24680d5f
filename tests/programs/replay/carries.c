// Carries its state through fresh mappings and through input, and writes it out at each step. Its ballast makes snapshots dear.
#include "../include/work.h"

#include <fcntl.h>
#include <sys/mman.h>

enum { BLOCKS = 2, WORDS = 4 * PAGE / sizeof(uint64_t) };

int main(int argc, char **argv) {
    int input = open("/dev/urandom", O_RDONLY), output = open("/dev/null", O_WRONLY);
    uint64_t *blocks[BLOCKS] = {0}, state = 1;
    CHECK(mmap(NULL, 100 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0) != MAP_FAILED);
    for (long step = 0; step < scaled(argc, argv, 600); step++) {
        uint64_t *fresh = mmap(NULL, WORDS * 8, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(fresh != MAP_FAILED && read(input, fresh, 8) == 8);
        // One page holds input, one the same as the last mapping at its address did, and one was never written.
        fresh[WORDS / 2] = 7;
        for (int it = 0; it < BLOCKS; it++)
            if (blocks[it]) state += blocks[it][0] + blocks[it][WORDS / 2] + blocks[it][WORDS - 1];
        state = churn(state, 3000);
        CHECK(write(output, &state, sizeof state) == sizeof state);
        if (blocks[step % BLOCKS]) CHECK(munmap(blocks[step % BLOCKS], WORDS * 8) == 0);
        blocks[step % BLOCKS] = fresh;
    }
    return finish(0);
}
