// Listeners, connections that are accepted, waiting, half closed or deserted, and queued datagrams.
#include "stage.h"

#include <sys/socket.h>
#include <sys/un.h>

static struct sockaddr_un named(const char *name) {
    struct sockaddr_un address = {AF_UNIX};
    strcpy(address.sun_path, name);
    return address;
}

static int attach(int (*how)(int, __CONST_SOCKADDR_ARG, socklen_t), int socket, const char *name) {
    struct sockaddr_un address = named(name);
    CHECK(how(socket, (struct sockaddr *)&address, sizeof address) == 0);
    return socket;
}

static int client(void) { return attach(connect, socket(AF_UNIX, SOCK_STREAM, 0), "service"); }

static int gives(int socket, const char *message, const char *sender) {
    char got[64] = "";
    struct sockaddr_un from = {0};
    ssize_t bytes = recvfrom(socket, got, sizeof got, MSG_DONTWAIT, (struct sockaddr *)&from, &(socklen_t){sizeof from});
    return bytes == (ssize_t)strlen(message) && !strcmp(got, message) && !strcmp(from.sun_path, sender);
}

int main(void) {
    int packets[2], deserted[2], unconnected = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0), one = 1;
    int listener = attach(bind, socket(AF_UNIX, SOCK_STREAM, 0), "service");
    CHECK(listen(listener, 5) == 0);
    int caller = client(), answerer = accept(listener, NULL, NULL), waiting = client();
    put(caller, "question"), put(answerer, "answer"), shutdown(caller, SHUT_WR);
    int box = attach(bind, socket(AF_UNIX, SOCK_DGRAM, 0), "box");
    int sender = attach(connect, attach(bind, socket(AF_UNIX, SOCK_DGRAM, 0), "sender"), "box");
    put(sender, "first"), put(sender, "second"), unlink("box");
    CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, packets) == 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, deserted) == 0);
    put(packets[0], "a"), put(packets[0], "bc"), put(deserted[0], "last words"), close(deserted[0]);
    CHECK(setsockopt(unconnected, SOL_SOCKET, SO_PASSCRED, &one, sizeof one) == 0);

    be_restarted();

    struct sockaddr_un peer = {0};
    CHECK(getpeername(caller, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}) == 0 && !strcmp(peer.sun_path, "service"));
    CHECK(reads(answerer, "question") && read(answerer, &peer, 1) == 0 && reads(caller, "answer"));
    put(waiting, "waited"), put(client(), "new");
    CHECK(reads(accept(listener, NULL, NULL), "waited") && reads(accept(listener, NULL, NULL), "new"));
    put(sender, "third");
    CHECK(gives(box, "first", "sender") && gives(box, "second", "sender") && gives(box, "third", "sender"));
    CHECK(access("box", F_OK) != 0 && gives(packets[1], "a", "") && gives(packets[1], "bc", ""));
    CHECK(reads(deserted[1], "last words") && read(deserted[1], &peer, 1) == 0);
    CHECK(getsockopt(unconnected, SOL_SOCKET, SO_PASSCRED, &one, &(socklen_t){sizeof one}) == 0 && one == 1);
    CHECK(fcntl(attach(connect, unconnected, "service"), F_GETFL) & O_NONBLOCK);
    return pass();
}
