// Computes beside threads that sleep in calls which a stop would disturb. Each checks that none did.
// The main thread ends first, which leaves the process without one.
#include "../include/work.h"

#include <pthread.h>
#include <sys/epoll.h>

static int ends[2];
static char block[MIB];
static long rounds;
static _Atomic int timeouts;

static void *write_block(void *unused) {
    CHECK(write(ends[1], block, sizeof block) == sizeof block);
    return unused;
}

// If each stop started the timeout afresh, it would never expire.
static void *time_out(void *unused) {
    struct epoll_event event;
    for (int set = epoll_create1(0);; timeouts++) CHECK(epoll_wait(set, &event, 1, 400) == 0);
    return unused;
}

static void *compute(void *writer) {
    uint64_t state = 1;
    for (long round = 0; round < rounds; round++) state = churn(state, 100);
    while (!timeouts) {}
    for (size_t left = sizeof block; left;) left -= read(ends[0], (char[PAGE]){0}, PAGE);
    CHECK(pthread_join((pthread_t)writer, NULL) == 0);
    exit(finish(state));
}

int main(int argc, char **argv) {
    rounds = scaled(argc, argv, 13000);
    pthread_t writer, other;
    CHECK(pipe(ends) == 0 && !pthread_create(&writer, NULL, write_block, NULL));
    CHECK(!pthread_create(&other, NULL, time_out, NULL) && !pthread_create(&other, NULL, compute, (void *)writer));
    pthread_exit(NULL);
}
