// Eight threads that each keep rewriting a table of their own, which makes snapshots dear.
#include "../include/work.h"

#include <pthread.h>

static long rounds;
static uint64_t tables[8][32 * MIB / sizeof(uint64_t)];

static void *work(void *table) {
    uint64_t *words = table, state = 1;
    for (long round = 0; round < rounds; round++)
        for (size_t index = 0; index < COUNT(*tables); index += PAGE / sizeof *words)
            words[index] = state = churn(state + words[index], 10);
    return (void *)state;
}

int main(int argc, char **argv) {
    rounds = scaled(argc, argv, 5);
    pthread_t threads[COUNT(tables)];
    for (size_t it = 0; it < COUNT(tables); it++) CHECK(pthread_create(&threads[it], NULL, work, tables[it]) == 0);
    void *state = NULL;
    for (size_t it = 0; it < COUNT(tables); it++) CHECK(pthread_join(threads[it], &state) == 0);
    return finish((uint64_t)state);
}
