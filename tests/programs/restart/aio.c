// A context for asynchronous I/O that has been used, and is idle.
#include "stage.h"

#include <linux/aio_abi.h>

static void writes(aio_context_t context, int file) {
    struct iocb request = {.aio_lio_opcode = IOCB_CMD_PWRITE, .aio_fildes = file, .aio_buf = (uintptr_t) "aio", .aio_nbytes = 3};
    struct io_event event;
    CHECK(syscall(SYS_io_submit, context, 1, &(struct iocb *){&request}) == 1);
    CHECK(syscall(SYS_io_getevents, context, 1, 1, &event, NULL) == 1 && event.res == 3);
}

int main(void) {
    aio_context_t context = 0;
    if (syscall(SYS_io_setup, 200, &context) != 0) return lacks("asynchronous I/O");
    int file = open("written", O_WRONLY | O_CREAT, 0600);
    writes(context, file);
    be_restarted();
    writes(context, file);
    CHECK(syscall(SYS_io_destroy, context) == 0);
    return pass();
}
