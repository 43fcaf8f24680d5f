// A stack that is larger than the limit of whoever checkpoints it, and grows further afterwards.
#include "stage.h"

#include <sys/resource.h>

static __attribute__((noinline)) int go_deeper(void) {
    volatile char array[16 * MIB];
    for (size_t i = sizeof array; i > 0; i -= PAGE) array[i - 1] = 2;
    return array[PAGE - 1];
}

static __attribute__((noinline)) int go_deep(void) {
    volatile char array[32 * MIB];
    for (size_t i = sizeof array; i > 0; i -= PAGE) array[i - 1] = 1;
    be_restarted();
    return go_deeper() + array[PAGE - 1];
}

int main(void) {
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_STACK, &limit) == 0);
    limit.rlim_cur = 100 * MIB;
    if (setrlimit(RLIMIT_STACK, &limit) != 0) return lacks("a high enough hard limit on stacks");
    CHECK(go_deep() == 3);
    return pass();
}
