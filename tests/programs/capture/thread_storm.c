// Starts and ends threads as fast as it can. Each takes one signal, and none may be lost.
#include "../include/work.h"

#include <pthread.h>
#include <signal.h>

static _Atomic long received;

static void count(int signal) { received += signal == SIGRTMIN; }

static void *work(void *state) {
    CHECK(raise(SIGRTMIN) == 0);
    return (void *)churn((uint64_t)state, 20);
}

int main(int argc, char **argv) {
    CHECK(signal(SIGRTMIN, count) != SIG_ERR);
    long rounds = scaled(argc, argv, 3000);
    void *states[4] = {0};
    for (long round = 0; round < rounds; round++) {
        pthread_t threads[COUNT(states)];
        for (size_t i = 0; i < COUNT(states); i++) CHECK(!pthread_create(&threads[i], NULL, work, states[i]));
        for (size_t i = 0; i < COUNT(states); i++) CHECK(!pthread_join(threads[i], &states[i]));
    }
    CHECK(received == rounds * (long)COUNT(states));
    return finish((uint64_t)states[0]);
}
