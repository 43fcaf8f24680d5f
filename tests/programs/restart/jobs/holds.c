// Holds the thing that its argument names, which no checkpoint can save.
#include "../stage.h"

#include <netinet/in.h>
#include <sys/inotify.h>
#include <sys/socket.h>

static void connect_to_itself(void) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int client = socket(AF_INET, SOCK_STREAM, 0), server = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(bind(server, (void *)&address, length) == 0 && listen(server, 1) == 0);
    CHECK(getsockname(server, (void *)&address, &length) == 0 && connect(client, (void *)&address, length) == 0);
}

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "socket")) connect_to_itself();
    if (!strcmp(argv[1], "device")) CHECK(open("/dev/ptmx", O_RDWR | O_NOCTTY) >= 0);
    if (!strcmp(argv[1], "inotify")) CHECK(inotify_init() >= 0);
    be_restarted();
    return pass();
}
