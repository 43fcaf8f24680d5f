// Sessions and groups whose leaders have ended or moved on, and a child that predates its parent's session.
#include "stage.h"

#include <sys/prctl.h>

static int ends[2];

// Reports for duty, and checks after the restart that its ties are what they were.
static void keep_ties(void) {
    pid_t session = getsid(0), group = getpgrp(), parent = getppid();
    put(ends[1], "x");
    await_go();
    CHECK(getsid(0) == session && getpgrp() == group && getppid() == parent);
    for (int status; wait(&status) > 0;) CHECK(status == 0);
    _exit(0);
}

static void leave_heir(void) {
    pid_t own = getpid();
    if (fork() != 0) return;
    while (getppid() == own) usleep(1000);
    keep_ties();
}

static void dead_session(void) { setsid(), leave_heir(), leave_heir(); }
static void dead_group(void) { setpgid(0, 0), leave_heir(); }

static void lead(void) {
    CHECK(setsid() > 0 && prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
    CHECK(in_child(dead_session) == 0 && in_child(dead_group) == 0);
    if (fork() == 0) {
        if (fork() == 0) keep_ties();
        CHECK(setsid() > 0 && in_child(leave_heir) == 0);
        if (fork() == 0) keep_ties();
        keep_ties();
    }
    keep_ties();
}

int main(void) {
    CHECK(pipe(ends) == 0);
    pid_t leader = fork();
    if (leader == 0) lead();
    for (int i = 0; i < 8; i++) CHECK(reads(ends[0], "x"));
    be_restarted();
    CHECK(status_of(leader) == 0);
    return pass();
}
