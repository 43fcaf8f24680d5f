// Runs instructions of its own choice: with "avx2", vectors that nothing steers; with "keys", protection keys as a JIT compiler does.
#include "../include/work.h"

int main(int argc, char **argv) {
    uint64_t state = 1;
    for (long round = 0; round < 14000; round++) {
        if (argv[1][0] == 'a') __asm__ volatile("vpaddd %%ymm0, %%ymm0, %%ymm0; vzeroupper" ::: "xmm0");
        else __asm__ volatile("rdpkru; wrpkru" : : "c"(0) : "rax", "rdx");
        state = churn(state, 100);
    }
    return finish(state);
}
