// Holds memory in the way that its argument names, and keeps checking it until its input closes.
//   locked   4 MiB that must stay locked and resident
//   direct   a buffer that asynchronous direct reads keep filling
//   shared   32 MiB that a sleeping child shares, and that it keeps sending to /dev/null
#include "../include/work.h"

#include <fcntl.h>
#include <linux/aio_abi.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/syscall.h>

static int goes_on(void) {
    static int said;
    if (!said++) CHECK(write(1, "ready\n", 6) == 6);
    return poll(&(struct pollfd){0, POLLIN, 0}, 1, 0) < 1;
}

static unsigned char *filled(size_t bytes) {
    unsigned char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memset(memory, 1, bytes);
}

static void locked(void) {
    enum { PAGES = 1024 };
    unsigned char *memory = filled(PAGES * PAGE), resident[PAGES];
    CHECK(mlock(memory, PAGES * PAGE) == 0);
    for (unsigned char round = 1; goes_on(); round++) {
        CHECK(mincore(memory, PAGES * PAGE, resident) == 0);
        for (size_t i = 0; i < PAGES; i++) CHECK(resident[i] & 1 && memory[i * PAGE]++ == round);
        // Only locked memory refuses this.
        CHECK(madvise(memory, PAGES * PAGE, MADV_DONTNEED) < 0 && errno == EINVAL);
        churn(round, 500);
    }
}

static void direct(void) {
    unsigned char *buffer = filled(MIB);
    int file = open(".", O_TMPFILE | O_RDWR, 0600);
    for (int half = 0; half < 2; half++) CHECK(write(file, memset(buffer, half + 1, MIB), MIB) == MIB);
    // Some file systems have no direct reads.
    CHECK(fsync(file) == 0 && (fcntl(file, F_SETFL, O_DIRECT) == 0 || errno == EINVAL));
    aio_context_t context = 0;
    CHECK(syscall(SYS_io_setup, 1, &context) == 0);
    for (int half = 0; goes_on(); half = !half) {
        struct iocb request = {.aio_fildes = file, .aio_buf = (uint64_t)buffer, .aio_nbytes = MIB, .aio_offset = half * MIB};
        struct io_event event;
        CHECK(syscall(SYS_io_submit, context, 1, &(struct iocb *){&request}) == 1);
        churn(half, 300);
        CHECK(TEMP_FAILURE_RETRY(syscall(SYS_io_getevents, context, 1, 1, &event, NULL)) == 1 && event.res == MIB);
        for (size_t i = 0; i < MIB; i += PAGE) CHECK(buffer[i] == half + 1);
    }
}

static void shared(void) {
    unsigned char *memory = filled(32 * MIB);
    int null = open("/dev/null", O_WRONLY);
    if (fork() == 0) _exit(read(0, &(char){0}, 1));
    for (size_t round = 0; goes_on(); round++) {
        CHECK(write(null, memory + round % 32 * MIB, MIB) == MIB);
        churn(round, 500);
    }
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    (!strcmp(argv[1], "locked") ? locked : !strcmp(argv[1], "direct") ? direct : shared)();
    puts("unharmed");
    return 0;
}
