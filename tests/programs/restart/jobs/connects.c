// Connects to the Unix socket `service`, sends its argument if it has one, and finds the connection closed at the end.
#include "../stage.h"

#include <sys/socket.h>
#include <sys/un.h>

int main(int argc, char **argv) {
    int link = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(connect(link, (struct sockaddr *)&(struct sockaddr_un){AF_UNIX, "service"}, sizeof(struct sockaddr_un)) == 0);
    if (argc > 1) put(link, argv[1]);
    be_restarted();
    CHECK(recv(link, &link, 1, MSG_DONTWAIT) == 0 && send(link, "x", 1, MSG_NOSIGNAL) == -1 && errno == EPIPE);
    return pass();
}
