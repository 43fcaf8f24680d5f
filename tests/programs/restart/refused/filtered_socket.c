// A socket that filters what it receives.
// refusal: is a socket with a BPF filter
#include "../stage.h"

#include <linux/filter.h>
#include <sys/socket.h>

int main(void) {
    struct sock_fprog filter = {1, &(struct sock_filter)BPF_STMT(BPF_RET, 100)};
    CHECK(setsockopt(socket(AF_INET, SOCK_DGRAM, 0), SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter) == 0);
    be_restarted();
    return pass();
}
