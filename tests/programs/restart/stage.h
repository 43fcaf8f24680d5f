// Each program here sets up one kind of kernel state, waits to be restarted, and checks that state.
// It runs in a folder of its own.
#include "../include/work.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>

static inline void announce(void) { CHECK(mknod("ready", S_IFREG | 0600, 0) == 0); }

// It gives up after some ten minutes, so that a failed test leaves no process behind.
static inline void await_go(void) {
    for (int tries = 300000; access("go", F_OK) != 0; usleep(2000)) CHECK(--tries > 0);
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

// Runs `check` in a child, which must exit with 0 or die of a signal. Returns its wait status.
static inline int in_child(void (*check)(void)) {
    pid_t child = fork();
    if (child == 0) check(), _exit(0);
    return status_of(child);
}

// The value of a line such as "Pss:  12 kB" or "VmFlags: rd wr", for the mapping that starts at `start`.
static inline const char *detail_of(const void *start, const char *key) {
    static char line[512];
    char heading[32];
    snprintf(heading, sizeof heading, "%08lx-", (unsigned long)start);
    FILE *smaps = fopen("/proc/self/smaps", "r");
    for (int found = 0; fgets(line, sizeof line, smaps);) {
        found |= !strncmp(line, heading, strlen(heading));
        if (found && !strncmp(line, key, strlen(key))) return fclose(smaps), line + strlen(key);
    }
    CHECK(!"the mapping is there");
}

// A mapping that no neighbour merges with.
static inline char *map_apart(size_t bytes) {
    char *start = map(bytes + 2 * PAGE, MAP_PRIVATE, -1);
    CHECK(mprotect(start, PAGE, PROT_NONE) == 0 && mprotect(start + PAGE + bytes, PAGE, PROT_NONE) == 0);
    return start + PAGE;
}

// For a program that needs what this kernel lacks. The test then says that it is skipped.
static inline int lacks(const char *what) {
    printf("lacks %s\n", what);
    fflush(stdout);
    be_restarted();
    return 0;
}

// Gives `fd` to a child that asks to be left out of checkpoints, and that ends with this process.
static inline void hand_to_stranger(int fd) {
    int started[2];
    CHECK(pipe2(started, O_CLOEXEC) == 0);
    if (fork() == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        execle("/bin/sleep", "sleep", "600", NULL, (char *[]){"PROBE_CHECKPOINT_OMIT=1", NULL});
    }
    CHECK(close(fd) == 0 && close(started[1]) == 0 && read(started[0], &fd, 1) == 0 && close(started[0]) == 0);
}
