// Listeners that share a port, a connection that is full in one direction and shut in the other, and datagrams.
#include "stage.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

static int with(int socket, int level, int name) {
    CHECK(setsockopt(socket, level, name, &(int){1}, sizeof(int)) == 0);
    return socket;
}

static int option(int socket, int level, int name) {
    int value;
    CHECK(getsockopt(socket, level, name, &value, &(socklen_t){sizeof value}) == 0);
    return value;
}

static struct sockaddr_in address_of(int socket) {
    struct sockaddr_in address;
    CHECK(getsockname(socket, (struct sockaddr *)&address, &(socklen_t){sizeof address}) == 0);
    return address;
}

static int bound(int socket, in_port_t port) {
    CHECK(bind(socket, (struct sockaddr *)&(struct sockaddr_in){AF_INET, port, {htonl(INADDR_LOOPBACK)}}, 16) == 0);
    return socket;
}

static int connected(int socket, int to) {
    struct sockaddr_in address = address_of(to);
    CHECK(connect(socket, (struct sockaddr *)&address, sizeof address) == 0);
    return socket;
}

static int tcp(void) { return socket(AF_INET, SOCK_STREAM, 0); }

int main(void) {
    int listener = bound(with(tcp(), SOL_SOCKET, SO_REUSEPORT), 0);
    CHECK(listen(listener, 7) == 0);
    int client = connected(with(tcp(), IPPROTO_TCP, TCP_NODELAY), listener), server = accept(listener, NULL, NULL);
    in_port_t port = address_of(listener).sin_port, own_port = address_of(client).sin_port;
    int twin = bound(with(tcp(), SOL_SOCKET, SO_REUSEPORT), port), six = socket(AF_INET6, SOCK_STREAM, 0);
    CHECK(listen(twin, 1) == 0 && (six < 0 || listen(with(six, IPPROTO_IPV6, IPV6_V6ONLY), 1) == 0));
    uint64_t sent = 0, word;
    while (send(client, (word = mix(1, sent), &word), 8, MSG_DONTWAIT | MSG_MORE) == 8 && sent < 200000) sent++;
    put(server, "done"), shutdown(server, SHUT_WR);
    int box = bound(socket(AF_INET, SOCK_DGRAM, 0), 0), sender = connected(socket(AF_INET, SOCK_DGRAM, 0), box);
    put(sender, "one"), put(sender, "two");

    CHECK(setsockopt(listener, SOL_SOCKET, SO_REUSEPORT, &(int){0}, sizeof(int)) == 0);
    int mute = connected(socket(AF_INET, SOCK_DGRAM, 0), box), multipath = socket(AF_INET, SOCK_STREAM, IPPROTO_MPTCP);
    CHECK(shutdown(mute, SHUT_WR) == 0 && (multipath < 0 || listen(bound(multipath, 0), 3) == 0));
    int ended = multipath < 0 ? -1 : connected(tcp(), multipath), other = -1;
    if (multipath >= 0) CHECK(shutdown(other = accept(multipath, NULL, NULL), SHUT_WR) == 0 && shutdown(ended, SHUT_WR) == 0);

    be_restarted();

    CHECK(send(mute, "x", 1, MSG_NOSIGNAL) == -1 && errno == EPIPE && !option(listener, SOL_SOCKET, SO_REUSEPORT));
    if (multipath >= 0) {
        CHECK(send(ended, "x", 1, MSG_NOSIGNAL) == -1 && read(other, &word, 1) == 0);
        put(connected(tcp(), multipath), "new");
        CHECK(reads(accept(multipath, NULL, NULL), "new"));
    }
    CHECK(address_of(listener).sin_port == port && address_of(client).sin_port == own_port);
    CHECK(option(twin, SOL_SOCKET, SO_REUSEPORT) && option(client, IPPROTO_TCP, TCP_NODELAY) && !option(client, SOL_SOCKET, SO_REUSEADDR));
    CHECK(six < 0 || option(six, IPPROTO_IPV6, IPV6_V6ONLY));
    for (uint64_t i = 0; i < sent; i++) CHECK(recv(server, &word, 8, MSG_WAITALL) == 8 && word == mix(1, i));
    CHECK(reads(client, "done") && read(client, &word, 1) == 0 && close(twin) == 0);
    put(connected(tcp(), listener), "new");
    CHECK(reads(accept(listener, NULL, NULL), "new"));
    struct sockaddr_in from;
    CHECK(recvfrom(box, &word, 8, 0, (struct sockaddr *)&from, &(socklen_t){sizeof from}) == 3);
    put(sender, "three");
    CHECK(from.sin_port == address_of(sender).sin_port && reads(box, "two") && reads(box, "three"));
    return pass();
}
