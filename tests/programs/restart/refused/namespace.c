// A child with a host name of its own.
// refusal: it is in a host-name namespace of its own
#include "../stage.h"

#include <sched.h>

static void stand_apart(void) {
    CHECK(unshare(CLONE_NEWUSER | CLONE_NEWUTS) == 0);
    be_restarted();
}

int main(void) {
    CHECK(in_child(stand_apart) == 0);
    return pass();
}
