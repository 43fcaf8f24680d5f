// Holds as many MiB as its first argument says, computes, then takes as many more as the second says, and computes again.
// With a third argument, that many forked children compute beside it, each with 16 MiB of its own.
#include "../include/work.h"

#include <sys/wait.h>

static uint64_t take(size_t mib) {
    volatile char *memory = malloc(mib * MIB + 1);
    CHECK(memory);
    for (size_t i = 0; i <= mib * MIB; i += PAGE) memory[i] = 1;
    return memory[0];
}

int main(int argc, char **argv) {
    uint64_t state = take(atol(argv[1]));
    for (int child = argc > 3 ? atoi(argv[3]) : 0; child; child--) {
        if (fork() == 0) return churn(take(16), 1500000) == 0;
    }
    state = churn(state, 1500000);
    state = churn(state + take(atol(argv[2])), 500000);
    for (int status; wait(&status) > 0;) CHECK(status == 0);
    return finish(state);
}
