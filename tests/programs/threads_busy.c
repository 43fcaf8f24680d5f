// Two threads that compute on their own.
#include "include/work.h"

#include <pthread.h>

static long rounds;

static void *work(void *state) {
    for (long round = 0; round < rounds; round++) state = (void *)churn((uint64_t)state, 100);
    return state;
}

int main(int argc, char **argv) {
    rounds = scaled(argc, argv, 12000);
    pthread_t other;
    void *theirs;
    CHECK(pthread_create(&other, NULL, work, (void *)1) == 0);
    void *ours = work((void *)2);
    CHECK(pthread_join(other, &theirs) == 0);
    return finish(mix((uint64_t)ours, (uint64_t)theirs));
}
