// Memory that the kernel may drop is still of that kind.
#include "stage.h"

#define DROPPABLE 0x08

int main(void) {
    char *state = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, DROPPABLE | MAP_ANONYMOUS, -1, 0);
    if (state == MAP_FAILED) return lacks("droppable memory");
    state[0] = 1;

    be_restarted();

    CHECK(state[0] == 0 && strstr(detail_of(state, "VmFlags:"), " dp"));
    return pass();
}
