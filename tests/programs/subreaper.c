// Adopts any orphan among its descendants, as the first process of a container does. It must get none.
#include "include/work.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

static void unexpected(int signal) { _exit(signal); }

int main(int argc, char **argv) {
    CHECK(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0 && signal(SIGCHLD, unexpected) != SIG_ERR);
    uint64_t state = 1;
    for (long round = scaled(argc, argv, 650); round; round--) {
        state = churn(state, 2000);
        CHECK(waitpid(-1, NULL, WNOHANG | __WALL) < 0 && errno == ECHILD);
    }
    return finish(state);
}
