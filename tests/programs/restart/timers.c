// Interval timers, POSIX timers with their ids, and clocks that never go backwards.
#include "stage.h"

#include <sys/time.h>

int main(void) {
    timer_t spent, far, ticking;
    sigset_t tick;
    siginfo_t info;
    struct itimerspec setting = {{7, 0}, {5000, 0}};
    struct itimerval interval = {{0, 0}, {4000, 0}};
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR2, .sigev_value.sival_int = 42};
    sigemptyset(&tick), sigaddset(&tick, SIGUSR2), sigprocmask(SIG_BLOCK, &tick, NULL);
    CHECK(timer_create(CLOCK_REALTIME, NULL, &spent) == 0 && timer_create(CLOCK_MONOTONIC, NULL, &far) == 0);
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &ticking) == 0 && timer_delete(spent) == 0);
    CHECK(timer_settime(far, 0, &setting, NULL) == 0 && setitimer(ITIMER_REAL, &interval, NULL) == 0);
    CHECK(timer_settime(ticking, 0, &(struct itimerspec){{0, 5000000}, {0, 1}}, NULL) == 0);

    announce();
    const clockid_t clocks[] = {CLOCK_MONOTONIC, CLOCK_MONOTONIC_COARSE, CLOCK_BOOTTIME};
    for (double last[COUNT(clocks)] = {0}; access("go", F_OK) != 0; usleep(500)) {
        for (size_t i = 0; i < COUNT(clocks); i++) {
            double now = seconds_of(clocks[i]);
            CHECK(now >= last[i]);
            last[i] = now;
        }
    }

    CHECK(timer_gettime(spent, &setting) == -1 && timer_gettime(far, &setting) == 0);
    CHECK(setting.it_interval.tv_sec == 7 && setting.it_value.tv_sec > 4000 && setting.it_value.tv_sec < 5000);
    CHECK(getitimer(ITIMER_REAL, &interval) == 0 && interval.it_value.tv_sec > 3000);
    for (int i = 0; i < 4; i++) CHECK(sigwaitinfo(&tick, &info) == SIGUSR2 && info.si_value.sival_int == 42);
    CHECK(labs(time(NULL) - syscall(SYS_time, NULL)) < 60);
    return pass();
}
