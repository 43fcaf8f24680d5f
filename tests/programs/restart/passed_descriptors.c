// A pipe's end, and a socket with a file in it, that only queued messages hold.
#include "stage.h"

#include <sys/socket.h>

static union { struct cmsghdr header; char room[CMSG_SPACE(sizeof(int))]; } control;
static char byte;
static struct msghdr message = {NULL, 0, &(struct iovec){&byte, 1}, 1, &control, sizeof control};

static void pass_on(int socket, int fd) {
    control.header = (struct cmsghdr){CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
    CHECK(sendmsg(socket, &message, 0) == 1 && close(fd) == 0);
}

static int take(int socket) {
    int fd;
    CHECK(recvmsg(socket, &message, 0) == 1 && message.msg_controllen == sizeof control);
    return memcpy(&fd, CMSG_DATA(&control.header), sizeof fd), fd;
}

int main(void) {
    int outer[2], inner[2], ends[2], file = open("passed", O_RDWR | O_CREAT, 0600);
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, outer) == 0 && socketpair(AF_UNIX, SOCK_DGRAM, 0, inner) == 0 && pipe(ends) == 0);
    put(ends[1], "piped"), put(file, "0123"), lseek(file, 2, SEEK_SET);
    put(outer[0], "plain"), pass_on(outer[0], ends[0]), put(outer[0], "between");
    pass_on(inner[0], file), pass_on(outer[0], inner[1]);

    be_restarted();

    CHECK(reads(outer[1], "plain") && reads(take(outer[1]), "piped"));
    CHECK(reads(outer[1], "between") && reads(take(take(outer[1])), "23"));
    return pass();
}
