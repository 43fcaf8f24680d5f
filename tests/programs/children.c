// Forks children and waits for any child at all: it must find its own, and no others.
#include "include/work.h"

#include <signal.h>
#include <sys/wait.h>

static volatile sig_atomic_t deaths;

static void count(int signal) { deaths += signal == SIGCHLD; }

int main(int argc, char **argv) {
    CHECK(signal(SIGCHLD, count) != SIG_ERR);
    uint64_t state = 1;
    for (long round = 1, rounds = scaled(argc, argv, 5); round <= rounds; round++) {
        for (int i = 0; i < 2000; i++) state = churn(state, 100);
        int status;
        CHECK(waitpid(-1, &status, WNOHANG | __WALL) < 0 && errno == ECHILD);
        pid_t child = fork();
        if (child == 0) _exit(churn(state, 60000) % 100);
        CHECK(waitpid(-1, &status, __WALL) == child && WIFEXITED(status) && deaths == round);
        state = mix(state, WEXITSTATUS(status));
    }
    return finish(state);
}
