// Each thread's id, name, thread-local storage, rounding mode, rseq area and robust mutexes.
// flags: -lm
#include "stage.h"

#include <fenv.h>
#include <sys/rseq.h>

static __thread long own;
static pthread_mutex_t robust;
static pthread_barrier_t set_up;

static int rseq_is_registered(void) {
    void *area = (char *)__builtin_thread_pointer() + __rseq_offset;
    return !__rseq_size || (syscall(SYS_rseq, area, 32, 0, RSEQ_SIG) == -1 && errno == EBUSY);
}

static void *work(void *number) {
    char name[16];
    pid_t tid = gettid();
    int rounding = number ? FE_UPWARD : FE_TOWARDZERO;
    own = (long)number;
    CHECK(fesetround(rounding) == 0 && pthread_setname_np(pthread_self(), "worker") == 0);
    CHECK(number || pthread_mutex_lock(&robust) == 0);
    pthread_barrier_wait(&set_up);
    await_go();
    CHECK(gettid() == tid && own == (long)number && fegetround() == rounding && rseq_is_registered());
    CHECK(pthread_getname_np(pthread_self(), name, sizeof name) == 0 && !strcmp(name, "worker"));
    return number;
}

int main(void) {
    pthread_t threads[20];
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind), pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&robust, &kind), pthread_barrier_init(&set_up, NULL, COUNT(threads) + 1);
    for (size_t i = 0; i < COUNT(threads); i++) CHECK(pthread_create(&threads[i], NULL, work, (void *)i) == 0);
    pthread_barrier_wait(&set_up);

    be_restarted();

    for (size_t i = 0; i < COUNT(threads); i++) {
        void *result;
        CHECK(pthread_join(threads[i], &result) == 0 && result == (void *)i);
    }
    CHECK(pthread_mutex_lock(&robust) == EOWNERDEAD && rseq_is_registered());
    return pass();
}
