// The program has been replaced since it started, and can still run itself again.
#include "stage.h"

#include <sys/sendfile.h>

int main(int argc, char **argv) {
    if (argc == 1) {
        int own = open("/proc/self/exe", O_RDONLY), copy = open("copy", O_WRONLY | O_CREAT, 0700);
        while (sendfile(copy, own, NULL, MIB) > 0) continue;
        CHECK(close(copy) == 0 && close(own) == 0 && execl("./copy", "copy", "first", NULL));
    } else if (argc == 2) {
        CHECK(unlink("copy") == 0 && symlink("/bin/false", "copy") == 0);
        be_restarted();
        CHECK(execl("/proc/self/exe", "copy", "run", "again", NULL) == 0);
    }
    return pass();
}
