// Threads in each kind of sleep and timed wait. None may fail, or wake early.
#include "stage.h"

#include <poll.h>
#include <semaphore.h>
#include <sys/epoll.h>

#define LONG_MS 3000000

static int ends[2];
static sem_t posted;
static struct timespec left;

static void wake(int signal) {}

static void *in_nanosleep(void *unused) {
    const struct timespec asked = {LONG_MS / 1000, 0};
    CHECK(nanosleep(&asked, &left) == -1 && errno == EINTR && access("go", F_OK) == 0);
    CHECK(asked.tv_sec == LONG_MS / 1000 && left.tv_sec > 0);
    return NULL;
}

// Nine descriptors make its arguments look like those of a futex wait.
static void *in_poll(void *unused) {
    struct pollfd watched[9];
    for (size_t i = 0; i < COUNT(watched); i++) watched[i] = (struct pollfd){ends[0], POLLIN};
    CHECK(poll(watched, COUNT(watched), LONG_MS) == COUNT(watched));
    return NULL;
}

static void *in_epoll(void *unused) {
    struct epoll_event event = {EPOLLIN, {.u64 = 1UL << 40}};
    int epoll = epoll_create1(0);
    CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, ends[0], &event) == 0);
    CHECK(epoll_wait(epoll, &event, 1, LONG_MS) == 1 && event.data.u64 == 1UL << 40);
    return NULL;
}

static void *in_futex(void *unused) {
    CHECK(sem_timedwait(&posted, &(struct timespec){time(NULL) + LONG_MS / 1000, 0}) == 0);
    return NULL;
}

static void *in_short_sleeps(void *unused) {
    while (access("go", F_OK) != 0) {
        double start = seconds_of(CLOCK_MONOTONIC);
        struct timespec time = {0, 200000000};
        CHECK(nanosleep(&time, &time) == 0 && seconds_of(CLOCK_MONOTONIC) - start >= 0.2);
    }
    return NULL;
}

int main(void) {
    void *(*waits[])(void *) = {in_nanosleep, in_poll, in_epoll, in_futex, in_short_sleeps};
    pthread_t threads[COUNT(waits)];
    CHECK(pipe(ends) == 0 && sem_init(&posted, 0, 0) == 0 && signal(SIGUSR1, wake) != SIG_ERR);
    for (size_t i = 0; i < COUNT(waits); i++) CHECK(pthread_create(&threads[i], NULL, waits[i], NULL) == 0);
    usleep(100000);

    be_restarted();

    put(ends[1], "x");
    sem_post(&posted);
    while (pthread_kill(threads[0], SIGUSR1), pthread_tryjoin_np(threads[0], NULL) != 0) usleep(1000);
    for (size_t i = 1; i < COUNT(waits); i++) CHECK(pthread_join(threads[i], NULL) == 0);
    return pass();
}
