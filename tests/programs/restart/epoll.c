// An epoll instance watches one file under a number that is closed, and two under one number.
#include "stage.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

// Watches a new counter under the number 50, and returns it under another.
static int watched(int epoll, int mark) {
    int counter = eventfd(0, 0);
    CHECK(dup2(counter, 50) == 50 && epoll_ctl(epoll, EPOLL_CTL_ADD, 50, &(struct epoll_event){EPOLLIN, {.u32 = mark}}) == 0);
    return counter;
}

static int reports(int epoll, int counter) {
    struct epoll_event events[2];
    eventfd_t count;
    CHECK(eventfd_write(counter, 1) == 0 && epoll_wait(epoll, events, 2, 0) == 1 && eventfd_read(counter, &count) == 0);
    return events[0].data.u32;
}

int main(void) {
    int epoll = epoll_create1(0), first = watched(epoll, 1), second = watched(epoll, 2);
    be_restarted();
    CHECK(reports(epoll, first) == 1 && reports(epoll, second) == 2 && epoll_ctl(epoll, EPOLL_CTL_DEL, 50, NULL) == 0);
    CHECK(reports(epoll, first) == 1);
    return pass();
}
