// An io_uring with a read that waits.
// refusal: is an io_uring with requests under way
#include "../stage.h"

#include "../ring.h"

int main(void) {
    struct ring ring = {0};
    int ends[2];
    char byte;
    if (!ring_open(&ring)) return lacks("io_uring");
    CHECK(pipe(ends) == 0);
    ring_submit(&ring, (struct io_uring_sqe){IORING_OP_READ, .fd = ends[0], .addr = (uintptr_t)&byte, .len = 1});
    be_restarted();
    put(ends[1], "x");
    CHECK(ring_result(&ring) == 1 && byte == 'x');
    return pass();
}
