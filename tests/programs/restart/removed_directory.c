// A working directory, and an open one, that have been removed.
#include "stage.h"

#include <limits.h>

int main(void) {
    struct stat status;
    int home = open(".", O_DIRECTORY);
    CHECK(mkdir("open", 0700) == 0 && mkdir("here", 0700) == 0);
    int removed = open("open", O_DIRECTORY);
    char before[PATH_MAX] = "", after[PATH_MAX] = "";
    int here = open("here", O_DIRECTORY);
    CHECK(chdir("here") == 0 && unlinkat(home, "open", AT_REMOVEDIR) == 0 && unlinkat(home, "here", AT_REMOVEDIR) == 0);

    CHECK(readlink("/proc/self/cwd", before, sizeof before) > 0);
    CHECK(mknodat(home, "ready", S_IFREG | 0600, 0) == 0);
    while (faccessat(home, "go", F_OK, 0) != 0) usleep(2000);

    CHECK(stat(".", &status) == 0 && status.st_nlink == 0 && creat("new", 0600) == -1 && errno == ENOENT);
    ino_t inode = status.st_ino;
    CHECK(fstat(here, &status) == 0 && status.st_ino == inode);
    CHECK(readlink("/proc/self/cwd", after, sizeof after) > 0 && !strcmp(before, after));
    CHECK(fstat(removed, &status) == 0 && S_ISDIR(status.st_mode) && status.st_nlink == 0);
    return pass();
}
