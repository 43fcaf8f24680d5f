// Workers take jobs from a queue under a mutex, while the main thread waits on a condition.
#include "include/work.h"

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t posted = PTHREAD_COND_INITIALIZER, drained = PTHREAD_COND_INITIALIZER;
static long queued, taken, finished;
static uint64_t total;

static void *work(void *unused) {
    pthread_mutex_lock(&lock);
    for (;;) {
        while (taken == queued) pthread_cond_wait(&posted, &lock);
        long job = taken++;
        pthread_mutex_unlock(&lock);
        uint64_t result = churn(job, 500);
        pthread_mutex_lock(&lock);
        total += result;
        if (++finished == queued) pthread_cond_signal(&drained);
    }
    return unused;
}

int main(int argc, char **argv) {
    pthread_t worker;
    for (int i = 0; i < 3; i++) CHECK(pthread_create(&worker, NULL, work, NULL) == 0);
    pthread_mutex_lock(&lock);
    for (long batch = scaled(argc, argv, 200); batch; batch--) {
        queued += 24;
        pthread_cond_broadcast(&posted);
        while (finished < queued) pthread_cond_wait(&drained, &lock);
    }
    return finish(total);
}
