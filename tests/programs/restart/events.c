// The descriptors of an event loop.
#include "stage.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/timerfd.h>

int main(void) {
    sigset_t mask;
    sigemptyset(&mask), sigaddset(&mask, SIGUSR1), sigprocmask(SIG_BLOCK, &mask, NULL);
    int epoll = epoll_create1(0), counter = eventfd(41, EFD_NONBLOCK), signals = signalfd(-1, &mask, 0);
    int timer = timerfd_create(CLOCK_MONOTONIC, 0);
    CHECK(timerfd_settime(timer, 0, &(struct itimerspec){{0, 3000000}, {0, 1}}, NULL) == 0);
    CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, signals, &(struct epoll_event){EPOLLIN, {.u64 = -2UL}}) == 0);

    be_restarted();

    uint64_t count;
    struct epoll_event event;
    struct signalfd_siginfo info;
    CHECK(read(counter, &count, 8) == 8 && count == 41 && read(counter, &count, 8) == -1);
    for (int i = 0; i < 3; i++) CHECK(read(timer, &count, 8) == 8 && count > 0);
    CHECK(epoll_wait(epoll, &event, 1, 0) == 0 && raise(SIGUSR1) == 0);
    CHECK(epoll_wait(epoll, &event, 1, -1) == 1 && event.data.u64 == -2UL);
    CHECK(read(signals, &info, sizeof info) == sizeof info && info.ssi_signo == SIGUSR1);
    return pass();
}
