// The CPU-time clocks never go backwards, and a child's start from zero.
#include "stage.h"

#define USED 0.2

static void *spin(void *unused) {
    clockid_t own;
    CHECK(pthread_getcpuclockid(pthread_self(), &own) == 0);
    while (seconds_of(CLOCK_THREAD_CPUTIME_ID) < USED) continue;
    announce();
    clockid_t clocks[] = {CLOCK_THREAD_CPUTIME_ID, own, CLOCK_PROCESS_CPUTIME_ID};
    double last[3] = {USED, USED, USED};
    for (int more = 2; more > 0; more -= access("go", F_OK) == 0, usleep(2000))
        for (int i = 0; i < 3; i++) {
            double now = seconds_of(clocks[i]);
            CHECK(now >= last[i] && now < last[i] + USED * 0.9);
            last[i] = now;
        }
    return NULL;
}

static void starts_afresh(void) { CHECK(seconds_of(CLOCK_PROCESS_CPUTIME_ID) < USED); }

int main(void) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, spin, NULL) == 0 && pthread_join(thread, NULL) == 0);
    CHECK(clock() > USED * CLOCKS_PER_SEC && in_child(starts_afresh) == 0);
    return pass();
}
