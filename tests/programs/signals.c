// Takes signals on an alternate stack, and keeps another blocked and pending throughout.
#include "include/work.h"

#include <signal.h>

static char alternate[65536];
static volatile sig_atomic_t handled;

static void handle(int signal) {
    char here;
    if (signal == SIGUSR1 && (uintptr_t)&here - (uintptr_t)alternate < sizeof alternate) handled++;
}

int main(int argc, char **argv) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR2);
    CHECK(sigprocmask(SIG_SETMASK, &set, NULL) == 0 && raise(SIGUSR2) == 0);
    CHECK(sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = sizeof alternate}, NULL) == 0);
    CHECK(!sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handle, .sa_flags = SA_ONSTACK}, NULL));
    uint64_t state = 1;
    for (long round = 1, rounds = scaled(argc, argv, 20); round <= rounds; round++) {
        for (int i = 0; i < 650; i++) state = churn(state, 100);
        CHECK(raise(SIGUSR1) == 0 && handled == round);
        CHECK(sigprocmask(SIG_BLOCK, NULL, &set) == 0 && !sigismember(&set, SIGTERM));
    }
    CHECK(sigpending(&set) == 0 && sigismember(&set, SIGUSR2));
    return finish(state);
}
