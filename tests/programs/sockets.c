// Passes its state through a pair of sockets.
// no-checkpoint: it holds a socket
#include "include/work.h"

#include <sys/socket.h>

int main(int argc, char **argv) {
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0);
    uint64_t state = 1, back;
    for (long round = scaled(argc, argv, 1300); round; round--) {
        state = churn(state, 1000);
        struct iovec out = {&state, 8}, in = {&back, 8};
        CHECK(sendmsg(ends[0], &(struct msghdr){.msg_iov = &out, .msg_iovlen = 1}, 0) == 8);
        CHECK(recvmsg(ends[1], &(struct msghdr){.msg_iov = &in, .msg_iovlen = 1}, 0) == 8);
        CHECK(back++ == state && send(ends[1], &back, 8, 0) == 8);
        CHECK(recv(ends[0], &state, 8, 0) == 8 && state == back);
    }
    return finish(state);
}
