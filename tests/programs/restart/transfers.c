// Calls that have moved a part of their bytes, and wait to move the rest.
#include "stage.h"

#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/uio.h>

#define BYTES 3000000
enum { WRITE, WRITEV, SEND, SENDMSG, RECV, RECVMSG, CALLS };

static char sent[BYTES], got[CALLS][BYTES];
static int ends[CALLS][2];

static void *transfer(void *argument) {
    long call = (long)argument, fd = ends[call][1], count;
    char *bytes = call >= RECV ? got[call] : sent;
    struct iovec parts[] = {{bytes, 10}, {bytes + 10, BYTES - 20}, {bytes + BYTES - 10, 10}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = COUNT(parts)};
    switch (call) {
    case WRITE: count = write(fd, bytes, BYTES); break;
    case WRITEV: count = writev(fd, parts, COUNT(parts)); break;
    case SEND: count = send(fd, bytes, BYTES, 0); break;
    case SENDMSG: count = sendmsg(fd, &message, 0); break;
    case RECV: count = recv(fd, bytes, BYTES, MSG_WAITALL); break;
    default: count = recvmsg(fd, &message, MSG_WAITALL);
    }
    CHECK(count == BYTES);
    return NULL;
}

static int unread(int fd) {
    int bytes;
    CHECK(ioctl(fd, FIONREAD, &bytes) == 0);
    return bytes;
}

int main(void) {
    pthread_t threads[CALLS];
    for (long i = 0; i < BYTES; i++) sent[i] = mix(1, i);
    for (long call = 0; call < CALLS; call++) {
        CHECK((call < SEND ? pipe(ends[call]) : socketpair(AF_UNIX, SOCK_STREAM, 0, ends[call])) == 0);
        if (call >= RECV) CHECK(write(ends[call][0], sent, 100) == 100);
        CHECK(pthread_create(&threads[call], NULL, transfer, (void *)call) == 0);
        while (call >= RECV ? unread(ends[call][1]) > 0 : unread(ends[call][0]) == 0) usleep(1000);
    }
    announce();
    // A little more moves now and then, so that later checkpoints cut the same calls short again.
    long done[CALLS] = {[RECV] = 100, 100};
    for (int round = 0, busy = 1; busy; round++) {
        int go = access("go", F_OK) == 0;
        if (!go) usleep(20000);
        busy = 0;
        for (int call = 0; call < CALLS; call++) {
            long most = go ? BYTES - done[call] : round < 200 ? PAGE : 0, fd = ends[call][0];
            if (most > 0) done[call] += call >= RECV ? write(fd, sent + done[call], most) : read(fd, got[call] + done[call], most);
            busy |= done[call] < BYTES;
        }
    }
    for (int call = 0; call < CALLS; call++) CHECK(pthread_join(threads[call], NULL) == 0 && !memcmp(got[call], sent, BYTES));
    return pass();
}
