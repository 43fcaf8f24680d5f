// Computes until its input closes, beside threads asleep in calls that a stop would disturb: a write to a
// full pipe, and an epoll_wait that prints a line whenever it times out. The main thread ends first.
#include "../include/work.h"

#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>

static int ends[2];
static char block[MIB];
static pthread_t writer;

static void *write_block(void *unused) {
    CHECK(write(ends[1], block, sizeof block) == sizeof block);
    return unused;
}

static void *time_out(void *unused) {
    struct epoll_event event;
    CHECK(epoll_wait(epoll_create1(0), &event, 1, 1000) == 0 && write(1, "timed out\n", 10) == 10);
    return unused;
}

static void *compute(void *unused) {
    for (volatile uint64_t state = 1; poll(&(struct pollfd){0, POLLIN, 0}, 1, 0) < 1;) state = churn(state, 1000);
    for (size_t left = sizeof block; left;) left -= read(ends[0], (char[PAGE]){0}, PAGE);
    CHECK(pthread_join(writer, NULL) == 0 && puts("unharmed") >= 0);
    exit(0);
    return unused;
}

int main(void) {
    pthread_t other;
    CHECK(pipe(ends) == 0 && !pthread_create(&writer, NULL, write_block, NULL));
    CHECK(!pthread_create(&other, NULL, time_out, NULL) && !pthread_create(&other, NULL, compute, NULL));
    CHECK(write(1, "ready\n", 6) == 6);
    pthread_exit(NULL);
}
