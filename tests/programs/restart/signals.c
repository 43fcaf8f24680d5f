// Handlers, masks, the alternate stack, and pending signals with their values, in order.
#include "stage.h"

static char alternate[1 << 16];
static volatile int values[4], seen, on_alternate;

static void note(int signal, siginfo_t *info, void *context) {
    char here;
    on_alternate = &here > alternate && &here < alternate + sizeof alternate;
    values[seen++] = signal == SIGUSR1 ? -1 : info->si_value.sival_int;
}

int main(void) {
    struct sigaction action = {.sa_sigaction = note, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigset_t blocked, now;
    sigemptyset(&blocked), sigaddset(&blocked, SIGUSR1), sigaddset(&blocked, SIGRTMIN);
    action.sa_mask = blocked;
    CHECK(sigaltstack(&(stack_t){alternate, 0, sizeof alternate}, NULL) == 0);
    CHECK(sigaction(SIGUSR1, &action, NULL) == 0 && sigaction(SIGRTMIN, &action, NULL) == 0);
    CHECK(signal(SIGHUP, SIG_IGN) != SIG_ERR && sigprocmask(SIG_SETMASK, &blocked, NULL) == 0);
    for (int value = 1; value <= 3; value++) sigqueue(getpid(), SIGRTMIN, (union sigval){value});
    raise(SIGUSR1);

    be_restarted();

    CHECK(signal(SIGHUP, SIG_DFL) == SIG_IGN && signal(SIGPIPE, SIG_DFL) == SIG_DFL);
    CHECK(seen == 0 && sigprocmask(SIG_UNBLOCK, &blocked, &now) == 0);
    CHECK(sigismember(&now, SIGUSR1) && !sigismember(&now, SIGUSR2));
    CHECK(seen == 4 && on_alternate);
    CHECK(values[0] == -1 && values[1] == 1 && values[2] == 2 && values[3] == 3);
    return pass();
}
