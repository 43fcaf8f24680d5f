// Open files under /proc: the process's own, a thread's, and that of a child which has gone.
#include "stage.h"

static _Atomic int of_thread = -1;

static void *open_own(void *unused) {
    pthread_setname_np(pthread_self(), "second");
    of_thread = open("/proc/thread-self/comm", O_RDONLY);
    await_go();
    CHECK(reads(of_thread, "second"));
    return NULL;
}

int main(void) {
    char path[64], byte;
    pthread_t thread;
    pid_t child = fork();
    if (child == 0) _exit(0);
    snprintf(path, sizeof path, "/proc/%d/stat", child);
    int of_child = open(path, O_RDONLY), own = open("/proc/self/comm", O_RDONLY);
    CHECK(status_of(child) == 0 && reads(own, "proc") && pthread_create(&thread, NULL, open_own, NULL) == 0);
    while (of_thread < 0) usleep(1000);

    be_restarted();

    CHECK(reads(own, "_files") && read(of_child, &byte, 1) == -1 && errno == ESRCH && pthread_join(thread, NULL) == 0);
    return pass();
}
