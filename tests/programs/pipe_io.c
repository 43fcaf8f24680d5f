// Passes its state through a pipe of its own, asking poll and ioctl what is in it.
#include "include/work.h"

#include <poll.h>
#include <sys/ioctl.h>

int main(int argc, char **argv) {
    int ends[2], waiting;
    CHECK(pipe(ends) == 0);
    uint64_t state = 1;
    for (long round = scaled(argc, argv, 1300); round; round--) {
        CHECK(write(ends[1], &state, 8) == 8);
        uint64_t other = churn(round, 1000), back = 0;
        struct pollfd ready = {ends[0], POLLIN, 0};
        CHECK(poll(&ready, 1, 1000) == 1 && ready.revents == POLLIN);
        CHECK(ioctl(ends[0], FIONREAD, &waiting) == 0 && waiting == 8);
        CHECK(read(ends[0], &back, 8) == 8 && back == state);
        state = mix(back, other);
    }
    return finish(state);
}
