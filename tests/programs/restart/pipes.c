// FIFOs: one with bytes in it, and one that has had no writer yet. And many pipes.
#include "stage.h"

#include <poll.h>

int main(void) {
    int ends[100][2];
    CHECK(mkfifo("full", 0600) == 0 && mkfifo("waiting", 0600) == 0);
    int full = open("full", O_RDWR), waiting = open("waiting", O_RDONLY | O_NONBLOCK);
    put(full, "queued");
    for (size_t i = 0; i < COUNT(ends); i++) CHECK(pipe(ends[i]) == 0 && write(ends[i][1], &i, 1) == 1);

    be_restarted();

    CHECK(reads(open("full", O_RDONLY), "queued") && poll(&(struct pollfd){waiting, POLLIN}, 1, 0) == 0);
    put(open("waiting", O_WRONLY), "late");
    CHECK(reads(waiting, "late"));
    for (size_t i = 0, byte = 0; i < COUNT(ends); i++) CHECK(read(ends[i][0], &byte, 1) == 1 && byte == i);
    return pass();
}
