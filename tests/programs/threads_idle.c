// One busy thread, and helpers asleep in a condition wait, a read, a poll and a sleep.
#include "include/work.h"

#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <time.h>

static int ends[2];
static sem_t done;

static void *wait_on_futex(void *unused) {
    while (sem_wait(&done)) {}
    return unused;
}

static void *wait_in_read(void *unused) {
    char byte;
    CHECK(read(ends[0], &byte, 1) == 0);
    return unused;
}

static void *wait_in_poll(void *unused) {
    struct pollfd end = {ends[0], POLLIN, 0};
    while (poll(&end, 1, 3600000) < 0) {}
    CHECK(end.revents);
    return unused;
}

static void *sleep_on(void *unused) {
    for (;;) nanosleep(&(struct timespec){.tv_sec = 3600}, NULL);
    return unused;
}

int main(int argc, char **argv) {
    CHECK(pipe(ends) == 0 && sem_init(&done, 0, 0) == 0);
    void *(*helpers[])(void *) = {wait_on_futex, wait_in_read, wait_in_poll, sleep_on};
    pthread_t threads[COUNT(helpers)];
    for (size_t i = 0; i < COUNT(helpers); i++) CHECK(!pthread_create(&threads[i], NULL, helpers[i], NULL));
    uint64_t state = 1;
    for (long round = scaled(argc, argv, 13000); round; round--) state = churn(state, 100);
    CHECK(close(ends[1]) == 0 && sem_post(&done) == 0);
    for (size_t i = 0; i < COUNT(helpers) - 1; i++) CHECK(pthread_join(threads[i], NULL) == 0);
    return finish(state);
}
