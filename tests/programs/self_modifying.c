// Runs code that it keeps rewriting, as a JIT compiler does.
#include "include/work.h"

#include <sys/mman.h>

// again: imul $FACTOR, %rdi, %rdi; rol $7, %rdi; dec %rsi; jnz again; mov %rdi, %rax; ret
static const unsigned char LOOP[] = {0x48, 0x69, 0xff, 0,    0,    0,    0,    0x48, 0xc1, 0xc7,
                                     7,    0x48, 0xff, 0xce, 0x75, 0xf0, 0x48, 0x89, 0xf8, 0xc3};

int main(int argc, char **argv) {
    int access = PROT_READ | PROT_WRITE | PROT_EXEC;
    unsigned char *code = mmap(NULL, PAGE, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(code != MAP_FAILED);
    memcpy(code, LOOP, sizeof LOOP);
    uint64_t (*generated)(uint64_t, long) = (void *)code, state = 1;
    for (long round = scaled(argc, argv, 12000); round; round--) {
        int32_t factor = mix(state, round) >> 33 | 1;
        memcpy(code + 3, &factor, 4);
        uint64_t once = state * factor;
        CHECK(generated(state, 1) == (once << 7 | once >> 57));
        state = generated(state, 100000);
    }
    return finish(state);
}
