// Sleeps for as long as it computes.
#include "include/work.h"

#include <time.h>

int main(int argc, char **argv) {
    uint64_t state = 1;
    for (long round = scaled(argc, argv, 40); round; round--) {
        for (int i = 0; i < 300; i++) state = churn(state, 100);
        CHECK(nanosleep(&(struct timespec){.tv_nsec = 30000000}, NULL) == 0);
    }
    return finish(state);
}
