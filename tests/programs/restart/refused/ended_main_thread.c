// A process that goes on without its main thread.
// refusal: its main thread has ended before the others
#include "../stage.h"

static void *outlive(void *main_thread) {
    CHECK(pthread_join((pthread_t)main_thread, NULL) == 0);
    be_restarted();
    exit(pass());
}

int main(void) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, outlive, (void *)pthread_self()) == 0);
    pthread_exit(NULL);
}
