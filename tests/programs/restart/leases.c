// A lease, and a pipe that signals its owner.
#include "stage.h"

int main(void) {
    sigset_t signals;
    siginfo_t info;
    int ends[2], leased = open("leased", O_RDONLY | O_CREAT, 0600);
    sigemptyset(&signals), sigaddset(&signals, SIGRTMIN), sigaddset(&signals, SIGIO), sigprocmask(SIG_BLOCK, &signals, NULL);
    CHECK(pipe(ends) == 0 && fcntl(ends[0], F_SETOWN, getpid()) == 0 && fcntl(ends[0], F_SETSIG, SIGRTMIN) == 0);
    CHECK(fcntl(ends[0], F_SETFL, O_ASYNC) == 0 && fcntl(leased, F_SETLEASE, F_WRLCK) == 0);

    be_restarted();

    CHECK(sigtimedwait(&signals, &info, &(struct timespec){0}) == -1 && fcntl(leased, F_GETLEASE) == F_WRLCK);
    put(ends[1], "x");
    CHECK(fcntl(ends[0], F_GETOWN) == getpid() && sigwaitinfo(&signals, &info) == SIGRTMIN && info.si_fd == ends[0]);
    CHECK(open("leased", O_WRONLY | O_NONBLOCK) == -1 && sigwaitinfo(&signals, &info) == SIGIO);
    return pass();
}
