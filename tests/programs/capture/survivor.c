// Keeps checking everything that a careless snapshot could change, until its input closes.
// With the argument "asleep" it waits for that in one read; with "deep" it first dirties its whole stack.
// With "heap" it keeps scattered memory from its forks, as V8 does, and one page among it not.
// flags: -frounding-math -lm
#include "../include/work.h"

#include <fenv.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

typedef double lanes __attribute__((vector_size(32)));

static char alternate[65536];
static volatile double seed = 0.1;

__attribute__((target_clones("avx", "default"))) static double iterate(double start) {
    lanes x = {start, 0.2, 0.3, 0.4};
    for (int step = 0; step < 500000; step++) x = 3.9 * x * (1 - x);
    return x[0] + x[1] + x[2] + x[3];
}

static __attribute__((noinline)) void go_deep(void) {
    volatile char frame[MIB];
    for (size_t i = 0; i < sizeof frame; i++) frame[i] = 1;
}

enum { PIECES = 9, UNMARKED = 4 };

static char *piece(int number) { return (char *)((number + 1L) << 40); }

static void scatter(void) {
    for (int i = 0; i < PIECES; i++) {
        CHECK(mmap(piece(i), PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == piece(i));
        CHECK(i == UNMARKED || madvise(piece(i), PAGE, MADV_DONTFORK) == 0);
        *piece(i) = i + 1;
    }
}

static void check_marks(void) {
    int status;
    CHECK(signal(SIGCHLD, SIG_DFL) != SIG_ERR);
    if (fork() == 0) {
        for (int i = 0; i < PIECES; i++) CHECK((msync(piece(i), PAGE, MS_ASYNC) == 0) == (i == UNMARKED));
        _exit(0);
    }
    CHECK(wait(&status) > 0 && status == 0);
}

static void unexpected(int signal) { _exit(signal); }

static void check_process(void) {
    sigset_t blocked;
    stack_t stack;
    CHECK(sigprocmask(SIG_BLOCK, NULL, &blocked) == 0);
    CHECK(sigismember(&blocked, SIGUSR2) && !sigismember(&blocked, SIGTERM));
    CHECK(sigaltstack(NULL, &stack) == 0 && stack.ss_sp == alternate && stack.ss_flags == 0);
    CHECK(waitpid(-1, NULL, WNOHANG | __WALL) < 0 && errno == ECHILD);
    CHECK(fegetround() == FE_UPWARD);
}

int main(int argc, char **argv) {
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR2);
    CHECK(sigprocmask(SIG_SETMASK, &blocked, NULL) == 0 && fesetround(FE_UPWARD) == 0);
    CHECK(sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = sizeof alternate}, NULL) == 0);
    CHECK(signal(SIGCHLD, unexpected) != SIG_ERR && signal(SIGTRAP, unexpected) != SIG_ERR);
    if (argc > 1 && !strcmp(argv[1], "deep")) go_deep();
    int has_heap = argc > 1 && !strcmp(argv[1], "heap");
    if (has_heap) scatter();
    double expected = iterate(seed);
    CHECK(write(1, "ready\n", 6) == 6);
    if (argc > 1 && !strcmp(argv[1], "asleep")) CHECK(read(0, &(char){0}, 1) == 0);
    do {
        CHECK(iterate(seed) == expected);
        check_process();
    } while (poll(&(struct pollfd){0, POLLIN, 0}, 1, 0) < 1);
    if (has_heap) check_marks();
    puts("unharmed");
    return 0;
}
