// An event loop, beside two threads that sit in epoll_wait. None of them may see EINTR.
#include "include/work.h"

#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

static int watching(int descriptor) {
    int set = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN, .data.u64 = 77};
    CHECK(set >= 0 && epoll_ctl(set, EPOLL_CTL_ADD, descriptor, &event) == 0);
    return set;
}

static int done;

static void *sit(void *timeout) {
    struct epoll_event event;
    CHECK(epoll_wait(watching(done), &event, 1, (intptr_t)timeout) == 1);
    return NULL;
}

int main(int argc, char **argv) {
    int work = eventfd(0, 0), set = watching(work);
    done = eventfd(0, 0);
    pthread_t forever, timed;
    CHECK(!pthread_create(&forever, NULL, sit, (void *)-1) && !pthread_create(&timed, NULL, sit, (void *)3600000));
    uint64_t state = 1, value;
    for (long round = scaled(argc, argv, 1300); round; round--) {
        struct epoll_event event;
        CHECK(eventfd_write(work, round) == 0 && epoll_wait(set, &event, 1, 1000) == 1);
        CHECK(eventfd_read(work, &value) == 0);
        state = churn(state + value + event.data.u64, 1000);
    }
    CHECK(eventfd_write(done, 1) == 0 && !pthread_join(forever, NULL) && !pthread_join(timed, NULL));
    return finish(state);
}
