// Carries out its arguments in order. Most take a number of milliseconds of CPU time, as in `first:200`,
// so that a test knows where the time goes however loaded the machine is.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { ROUNDS = 300000 };
static volatile unsigned long sink;

__attribute__((noipa)) static void first_loop(void) {
    for (int i = 0; i < ROUNDS; i++) sink = sink * 3 + 1;
}

__attribute__((noipa)) static void second_loop(void) {
    for (int i = 0; i < ROUNDS; i++) sink = sink * 5 ^ 7;
}

static void kernel_work(void) {
    enum { BYTES = 1 << 20 };
    munmap(mmap(0, BYTES, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0), BYTES);
}

static double cpu_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static void repeat(void (*work)(void), long ms) {
    for (double end = cpu_ms() + ms; cpu_ms() < end;) work();
}

static void first(long ms) { repeat(first_loop, ms); }
static void second(long ms) { repeat(second_loop, ms); }
static void kernel(long ms) { repeat(kernel_work, ms); }
static void nap(long ms) { usleep(ms * 1000); }

static void generated(long ms) {
    // mov ecx, 0x40000; top: dec ecx; jnz top; ret
    static const unsigned char code[] = {0xb9, 0, 0, 4, 0, 0xff, 0xc9, 0x75, 0xfc, 0xc3};
    void *page = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    repeat((void (*)(void))memcpy(page, code, sizeof code), ms);
}

static void *run_first(void *ms) { return first((long)ms), NULL; }
static void *run_second(void *ms) { return second((long)ms), NULL; }

// One thread in each loop.
static void threads(long ms) {
    pthread_t one, other;
    pthread_create(&one, NULL, run_first, (void *)ms);
    pthread_create(&other, NULL, run_second, (void *)ms);
    pthread_join(one, NULL);
    pthread_join(other, NULL);
}

static void ready(long unused) { puts("ready"); }

static void *run_second_on_cue(void *ms) { return getchar(), run_second(ms); }

// The first thread ends; another waits for stdin, and then works.
static void leave(long ms) {
    pthread_t heir;
    pthread_create(&heir, NULL, run_second_on_cue, (void *)ms);
    pthread_exit(NULL);
}

// Children of 4 ms each, one after another.
static void brief(long ms) {
    for (; ms > 0; ms -= 4) {
        if (fork() == 0) second(4), _exit(0);
        wait(NULL);
    }
}

// A grandchild that loses its parent at once. Returns when someone has reaped it.
static void orphan(long ms) {
    pid_t *grandchild = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (fork() == 0) {
        pid_t pid = fork();
        if (pid == 0) second(ms);
        else *grandchild = pid;
        _exit(0);
    }
    wait(NULL);
    while (kill(*grandchild, 0) == 0) nap(5);
}

static void cue(long unused) { getchar(); }

// Prints each signal that arrives, until SIGTERM.
static void signals(long unused) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    ready(0);
    for (int signal = 0; signal != SIGTERM;)
        if ((signal = sigwaitinfo(&all, NULL)) > 0) printf("%d\n", signal);
}

static void die(long signal) { raise(signal); }
static void quit(long status) { exit(status); }
static void whoami(long unused) { printf("%d\n", geteuid()); }

#define STEP(name) {#name, name}
static const struct {
    const char *name;
    void (*run)(long);
} STEPS[] = {
    STEP(first), STEP(second), STEP(kernel), STEP(nap), STEP(generated), STEP(threads), STEP(ready), STEP(leave),
    STEP(brief), STEP(orphan), STEP(cue),    STEP(signals), STEP(die),   STEP(quit),    STEP(whoami),
};

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (int i = 1; i < argc; i++) {
        char *name = strsep(&argv[i], ":");
        for (size_t s = 0; s < sizeof STEPS / sizeof *STEPS; s++)
            if (strcmp(name, STEPS[s].name) == 0) STEPS[s].run(argv[i] ? atol(argv[i]) : 0);
    }
}
