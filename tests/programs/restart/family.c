// Children that run, are stopped or have ended; their groups and sessions; and what they share.
#include "stage.h"

#include <sys/socket.h>

static pid_t ended(int signal) {
    pid_t child = fork();
    if (child == 0) raise(signal), _exit(9);
    CHECK(waitid(P_PID, child, &(siginfo_t){0}, WEXITED | WNOWAIT) == 0);
    return child;
}

int main(void) {
    int ends[2], abandoned[2], pair[2];
    char *shared = map(PAGE, MAP_SHARED, -1), byte;
    CHECK(pipe(ends) == 0 && pipe(abandoned) == 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    CHECK(fcntl(ends[0], F_SETPIPE_SZ, 1 << 18) == 1 << 18);
    put(ends[1], "queued"), put(abandoned[1], "last"), put(pair[0], "sent"), close(abandoned[1]);
    pid_t parent = getpid(), exited = ended(0), killed = ended(SIGTERM);

    pid_t leader = fork();
    if (leader == 0) {
        await_go();
        CHECK(getppid() == parent && getpgrp() == getpid() && reads(ends[0], "queued") && reads(pair[1], "sent"));
        strcpy(shared, "child");
        _exit(3);
    }
    pid_t stopped = fork();
    if (stopped == 0) raise(SIGSTOP), _exit(access("go", F_OK) == 0 ? 4 : 1);
    pid_t daemon = fork();
    if (daemon == 0) setsid(), put(pair[0], "!"), await_go(), _exit(getsid(0) == getpid() ? 5 : 1);
    CHECK(setpgid(leader, leader) == 0 && setpgid(stopped, leader) == 0 && waitpid(stopped, NULL, WUNTRACED) > 0);

    be_restarted();

    CHECK(getpgid(stopped) == leader && kill(stopped, SIGCONT) == 0);
    CHECK(status_of(exited) == 9 << 8 && status_of(killed) == SIGTERM && status_of(leader) == 3 << 8);
    CHECK(status_of(stopped) == 4 << 8 && status_of(daemon) == 5 << 8 && wait(NULL) == -1);
    CHECK(!strcmp(shared, "child") && fcntl(ends[0], F_GETPIPE_SZ) == 1 << 18);
    CHECK(reads(abandoned[0], "last") && read(abandoned[0], &byte, 1) == 0);
    CHECK(close(ends[1]) == 0 && read(ends[0], &byte, 1) == 0);
    return pass();
}
