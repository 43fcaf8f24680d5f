// Just enough of io_uring to submit one request at a time.
#include <linux/io_uring.h>

struct ring {
    int fd;
    struct io_uring_params is;
    char *rings;
    struct io_uring_sqe *submissions;
};

#define RING_WORD(ring, offset) (*(_Atomic unsigned *)((ring)->rings + (ring)->is.offset))

static inline int ring_open(struct ring *ring) {
    if ((ring->fd = syscall(SYS_io_uring_setup, 8, &ring->is)) < 0) return 0;
    ring->rings = map(PAGE, MAP_SHARED, ring->fd);
    ring->submissions = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, ring->fd, IORING_OFF_SQES);
    for (unsigned i = 0; i < 8; i++) (&RING_WORD(ring, sq_off.array))[i] = 7 - i;
    return 1;
}

static inline void ring_submit(struct ring *ring, struct io_uring_sqe request) {
    ring->submissions[7 - RING_WORD(ring, sq_off.tail) % 8] = request;
    RING_WORD(ring, sq_off.tail)++;
    CHECK(syscall(SYS_io_uring_enter, ring->fd, 1, 0, 0, NULL, 0) == 1);
}

static inline int ring_result(struct ring *ring) {
    CHECK(syscall(SYS_io_uring_enter, ring->fd, 0, 1, IORING_ENTER_GETEVENTS, NULL, 0) == 0);
    int result = ((struct io_uring_cqe *)(ring->rings + ring->is.cq_off.cqes))[RING_WORD(ring, cq_off.head) % 16].res;
    RING_WORD(ring, cq_off.head)++;
    return result;
}
