// Computes while an interval timer interrupts it.
#include "include/work.h"

#include <signal.h>
#include <sys/time.h>

static volatile sig_atomic_t ticks;

static void tick(int signal) { ticks += signal == SIGALRM; }

int main(int argc, char **argv) {
    struct itimerval every = {.it_interval.tv_usec = 50000, .it_value.tv_usec = 50000};
    CHECK(signal(SIGALRM, tick) != SIG_ERR && setitimer(ITIMER_REAL, &every, NULL) == 0);
    uint64_t state = 1;
    for (long round = scaled(argc, argv, 13000); round; round--) state = churn(state, 100);
    // The timer must still be running.
    for (int seen = ticks; ticks == seen;) pause();
    return finish(state);
}
