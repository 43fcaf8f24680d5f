// Watches on a folder and on a small open file, under numbers with a gap.
#include "stage.h"

#include <sys/inotify.h>

static int next_watch(int instance) {
    union { struct inotify_event event; char room[sizeof(struct inotify_event) + 16]; } got;
    return read(instance, &got, sizeof got) > 0 ? got.event.wd : -1;
}

int main(void) {
    int instance = inotify_init1(IN_NONBLOCK), file = open("followed", O_RDONLY | O_CREAT, 0600);
    CHECK(mkdir("tree", 0700) == 0 && mkdir("tree/deep", 0700) == 0);
    int folder = inotify_add_watch(instance, "tree/deep", IN_CREATE), dropped = inotify_add_watch(instance, "tree", IN_CREATE);
    int followed = inotify_add_watch(instance, "followed", IN_OPEN | IN_ATTRIB);
    CHECK(inotify_rm_watch(instance, dropped) == 0 && next_watch(instance) == dropped);

    be_restarted();

    CHECK(next_watch(instance) == -1 && fchmod(file, 0600) == 0 && next_watch(instance) == followed);
    CHECK(mkdir("tree/deep/new", 0700) == 0 && next_watch(instance) == folder && rmdir("tree/deep/new") == 0);
    return pass();
}
