// OpenMP loops, with barriers at which the threads are sleeping.
// flags: -fopenmp
#include "include/work.h"

int main(int argc, char **argv) {
    // The runtime reads its policy before main.
    if (!getenv("OMP_WAIT_POLICY")) {
        CHECK(setenv("OMP_WAIT_POLICY", "passive", 1) == 0 && execv("/proc/self/exe", argv) == 0);
    }
    uint64_t state = 1;
    for (long round = scaled(argc, argv, 400); round; round--) {
        uint64_t sum = 0;
#pragma omp parallel for num_threads(2) reduction(+ : sum)
        for (int part = 0; part < 15; part++) sum += churn(state + part, 400);
        state = sum;
    }
    return finish(state);
}
