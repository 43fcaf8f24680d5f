// A timer that starts a thread every millisecond.
#include "stage.h"

static _Atomic int ticks;
static void tick(union sigval value) { ticks++; }

int main(void) {
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = tick};
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    CHECK(timer_settime(timer, 0, &(struct itimerspec){{0, 1000000}, {0, 1000000}}, NULL) == 0);

    be_restarted();

    for (int seen = ticks; ticks < seen + 5;) usleep(1000);
    return pass();
}
