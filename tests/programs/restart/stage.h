// Each program here sets up one kind of kernel state, waits to be restarted, and checks that state.
// It runs in a folder of its own.
#include "../include/work.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>

static inline void announce(void) { CHECK(mknod("ready", S_IFREG | 0600, 0) == 0); }

static inline void await_go(void) {
    while (access("go", F_OK) != 0) usleep(2000);
}

// The test checkpoints and restarts the program while it is in here.
static inline void be_restarted(void) {
    announce();
    await_go();
}

static inline int pass(void) {
    puts("ok");
    return 0;
}

static inline double seconds_of(clockid_t clock) {
    struct timespec now;
    CHECK(clock_gettime(clock, &now) == 0);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static inline void put(int file, const char *text) {
    CHECK(write(file, text, strlen(text)) == (ssize_t)strlen(text));
}

static inline int reads(int file, const char *text) {
    char got[256] = "";
    return read(file, got, strlen(text)) == (ssize_t)strlen(text) && !strcmp(got, text);
}

static inline char *map(size_t bytes, int flags, int file) {
    char *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags | (file < 0 ? MAP_ANONYMOUS : 0), file, 0);
    CHECK(start != MAP_FAILED);
    return start;
}

static inline int status_of(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    return status;
}
