// Computes one sum again and again until SIGUSR1, or for a number of CPU seconds, and fails if the sum ever changes.
// Usage: busy [SECONDS | private]
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum { CELLS = 4096, STEPS = 2000000, LONGEST_LIFE_SECONDS = 900 };

static volatile sig_atomic_t told_to_end;
static uint64_t cells[CELLS];

static void on_signal(int number) { told_to_end = number; }

__attribute__((noinline)) static uint64_t sum(void) {
    uint64_t state = 1;
    memset(cells, 0, sizeof cells);
    for (int step = 0; step < STEPS; step++) {
        state = state * 6364136223846793005u + cells[state >> 52] + 1;
        cells[step % CELLS] = state;
    }
    return state;
}

int main(int argc, char **argv) {
    double seconds = argc > 1 ? atof(argv[1]) : 0;
    if (argc > 1 && strcmp(argv[1], "private") == 0) prctl(PR_SET_DUMPABLE, 0);
    // Under Yama, the daemon's workers could not attach otherwise.
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    signal(SIGUSR1, on_signal);
    alarm(LONGEST_LIFE_SECONDS);
    uint64_t expected = sum();
    printf("%d\n", getpid());
    fflush(stdout);
    while (!told_to_end && (seconds == 0 || clock() < seconds * CLOCKS_PER_SEC))
        if (sum() != expected) return 1;
    puts("unharmed");
    return 0;
}
