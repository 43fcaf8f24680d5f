// Makes the same few calls again and again, until it is killed. An argument adds one that ends a log.
#include "../include/work.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>

static void handle(int signal) { (void)signal; }

int main(int argc, char **argv) {
    const char *extra = argc > 1 ? argv[1] : "";
    char first[2], second[16];
    int ends[2];
    CHECK(pipe(ends) == 0 && signal(SIGUSR1, handle) != SIG_ERR && write(1, "ready\n", 6) == 6);
    while (!strcmp(extra, "spin")) sched_yield();
    for (volatile uint64_t state = 1;; state = churn(state, 300)) {
        CHECK(write(ends[1], "hello", 5) == 5);
        CHECK(readv(ends[0], (struct iovec[]){{first, 2}, {second, 16}}, 2) == 5);
        void *fresh = mmap(NULL, 5000, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(munmap(fresh, 5000) == 0 && read(-1, second, 16) < 0 && sched_yield() == 0);
        if (!strcmp(extra, "unknown")) syscall(SYS_get_mempolicy, NULL, NULL, 0, NULL, 0);
        if (!strcmp(extra, "signal")) raise(SIGUSR1);
    }
}
