// Coroutines on stacks of 1 KiB, with data just below each that nothing may touch.
// flags: -Wl,-z,now
#include "include/work.h"

#include <ucontext.h>

static struct coroutine {
    unsigned char neighbour[8192], stack[1024];
    ucontext_t context;
    uint64_t state;
} coroutines[4];
static ucontext_t scheduler;

static void run(int index) {
    for (struct coroutine *self = &coroutines[index];;) {
        self->state = churn(self->state + index, 2000);
        swapcontext(&self->context, &scheduler);
    }
}

static void start(int index) {
    struct coroutine *new = &coroutines[index];
    memset(new->neighbour, 0x5a, sizeof new->neighbour);
    CHECK(getcontext(&new->context) == 0);
    new->context.uc_stack = (stack_t){.ss_sp = new->stack, .ss_size = sizeof new->stack};
    makecontext(&new->context, (void (*)(void))run, 1, index);
}

int main(int argc, char **argv) {
    static uint64_t state;
    static long rounds;
    for (size_t i = 0; i < COUNT(coroutines); i++) start(i);
    for (rounds = scaled(argc, argv, 650); rounds; rounds--) {
        struct coroutine *next = &coroutines[rounds % COUNT(coroutines)];
        CHECK(swapcontext(&scheduler, &next->context) == 0);
        for (size_t i = 0; i < sizeof next->neighbour; i++) CHECK(next->neighbour[i] == 0x5a);
        state = mix(state, next->state);
    }
    return finish(state);
}
