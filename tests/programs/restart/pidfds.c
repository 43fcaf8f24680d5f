// Handles on a child that lives, one that has ended, and one that has been reaped.
#include "stage.h"

#include <poll.h>

static int handle_on_child(int lives) {
    pid_t child = fork();
    if (child == 0) _exit(lives ? pause() : 3);
    return syscall(SYS_pidfd_open, child, 0);
}

int main(void) {
    siginfo_t info;
    if (close(syscall(SYS_pidfd_open, getpid(), 0)) != 0) return lacks("pidfds");
    int living = handle_on_child(1), ended = handle_on_child(0), reaped = handle_on_child(0);
    CHECK(waitid(P_PIDFD, reaped, &info, WEXITED | WNOWAIT) == 0);
    int again = syscall(SYS_pidfd_open, info.si_pid, 0);
    CHECK(waitid(P_PIDFD, ended, &info, WEXITED | WNOWAIT) == 0 && waitid(P_PIDFD, reaped, &info, WEXITED) == 0);

    be_restarted();

    CHECK(poll(&(struct pollfd){living, POLLIN}, 1, 0) == 0 && syscall(SYS_pidfd_send_signal, living, SIGTERM, 0, 0) == 0);
    CHECK(waitid(P_PIDFD, living, &info, WEXITED) == 0 && info.si_status == SIGTERM);
    CHECK(waitid(P_PIDFD, ended, &info, WEXITED) == 0 && info.si_status == 3);
    CHECK(syscall(SYS_pidfd_send_signal, reaped, 0, 0, 0) == -1 && errno == ESRCH);
    struct stat one, other;
    CHECK(fstat(reaped, &one) == 0 && fstat(again, &other) == 0 && one.st_ino == other.st_ino);
    return pass();
}
