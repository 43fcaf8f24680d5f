// A producer whose parent has ended, and a daemon that shares nothing with the job but a folder.
#include "stage.h"

static int ends[2];

static void start_producer(void) {
    if (fork() == 0) put(ends[1], "before"), await_go(), put(ends[1], "after"), _exit(0);
}

static void start_daemon(void) {
    if (fork() != 0) return;
    closefrom(0);
    CHECK(setsid() > 0 && mkdir("started", 0700) == 0);
    await_go();
    while (rmdir("asked") != 0) usleep(2000);
    _exit(0);
}

int main(void) {
    CHECK(pipe(ends) == 0 && in_child(start_producer) == 0 && in_child(start_daemon) == 0 && close(ends[1]) == 0);
    while (rmdir("started") != 0) usleep(1000);

    be_restarted();

    CHECK(reads(ends[0], "before") && reads(ends[0], "after") && mkdir("asked", 0700) == 0);
    while (access("asked", F_OK) == 0) usleep(2000);
    return pass();
}
