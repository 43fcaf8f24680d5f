// A ring that has been used, by a worker thread of the kernel's too, and is idle.
#include "stage.h"

#include "ring.h"

static void writes(struct ring *ring, int file, int flags) {
    ring_submit(ring, (struct io_uring_sqe){IORING_OP_WRITE, flags, .fd = file, .addr = (uintptr_t) "ring", .len = 4});
    CHECK(ring_result(ring) == 4);
}

int main(void) {
    struct ring ring = {0};
    if (!ring_open(&ring)) return lacks("io_uring");
    int sink = open("/dev/null", O_WRONLY);
    for (int i = 0; i < 21; i++) writes(&ring, sink, IOSQE_ASYNC);

    be_restarted();

    for (int i = 0; i < 21; i++) writes(&ring, sink, 0);
    CHECK(RING_WORD(&ring, cq_off.tail) == 42);
    return pass();
}
