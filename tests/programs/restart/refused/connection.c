// A connection whose other end is outside the job, with a request that has not been read.
// refusal: --close-connections
#include "../stage.h"

#include <sys/socket.h>

int main(void) {
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    hand_to_stranger(ends[1]);
    put(ends[0], "request");
    be_restarted();
    return pass();
}
