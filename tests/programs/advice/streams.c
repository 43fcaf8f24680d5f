// Works for about a millisecond on each 4 KiB of a file, and logs its progress. Usage: streams FILE [EXTRA]
// With EXTRA, a second function does that many times as much work again. It holds 300 MiB of untouched address space.
#include "../include/work.h"

#include <fcntl.h>
#include <sys/mman.h>

static __attribute__((noinline)) uint64_t audit(uint64_t state, long microseconds) {
    for (long step = 0; step < microseconds * 600; step++) state = mix(state, ~step);
    return state;
}

int main(int argc, char **argv) {
    int file = open(argv[1], O_RDONLY), extra = argc > 2 ? atoi(argv[2]) : 0;
    CHECK(file >= 0);
    CHECK(mmap(NULL, 300 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
    long blocks = lseek(file, 0, SEEK_END) / PAGE;
    lseek(file, 0, SEEK_SET);
    uint64_t state = 1, block[PAGE / 8];
    for (long done = 1; read(file, block, PAGE) > 0; done++) {
        state = audit(churn(state + block[0], 1000), extra * 1000);
        if (done % 20 == 0) {
            printf("block %ld of %ld\n", done, blocks);
            fflush(stdout);
        }
    }
    return finish(state);
}
