// A thread with a table of descriptors of its own.
// refusal: a thread of it has descriptors or a working directory of its own
#include "../stage.h"

#include <sched.h>

static void *stand_apart(void *unused) {
    CHECK(unshare(CLONE_FILES) == 0);
    be_restarted();
    return NULL;
}

int main(void) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, stand_apart, NULL) == 0 && pthread_join(thread, NULL) == 0);
    return pass();
}
