// Two processes with one table of descriptors, and one working directory.
#include "stage.h"

#include <sched.h>

int main(void) {
    pid_t child = syscall(SYS_clone, CLONE_FILES | CLONE_FS | SIGUSR1, 0, 0, 0, 0);
    if (child == 0) {
        await_go();
        umask(027);
        _exit(dup2(open("/dev/zero", O_RDONLY), 77) != 77);
    }
    sigset_t signals;
    sigemptyset(&signals), sigaddset(&signals, SIGUSR1), sigprocmask(SIG_BLOCK, &signals, NULL);

    be_restarted();

    int status;
    CHECK(waitpid(child, &status, __WCLONE) == child && status == 0 && sigwaitinfo(&signals, NULL) == SIGUSR1);
    CHECK(fcntl(77, F_GETFD) == 0 && umask(0) == 027);
    return pass();
}
