// Starts without threads, then does each piece of work on a new one.
#include "include/work.h"

#include <pthread.h>

static void *work(void *state) {
    for (int round = 0; round < 400; round++) state = (void *)churn((uint64_t)state, 100);
    return state;
}

int main(int argc, char **argv) {
    void *state = (void *)churn(1, scaled(argc, argv, 200000));
    for (long round = scaled(argc, argv, 28); round; round--) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, work, state) == 0 && pthread_join(thread, &state) == 0);
    }
    return finish((uint64_t)state);
}
