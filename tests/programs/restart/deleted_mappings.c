// Private mappings of files that are gone still show those files, and a memfd can still be executed.
#include "stage.h"

#include <sys/sendfile.h>

static int program;

static void run_program(void) { _exit(fexecve(program, (char *[]){"true", NULL}, environ)); }

static int deleted(const char *name) {
    int file = open(name, O_RDWR | O_CREAT, 0600);
    CHECK(ftruncate(file, 2 * PAGE) == 0 && pwrite(file, "file", 5, 0) == 5 && pwrite(file, "next", 5, PAGE) == 5);
    CHECK(unlink(name) == 0);
    return file;
}

int main(void) {
    int held = deleted("held"), closed = deleted("closed");
    char *changed = map(2 * PAGE, MAP_PRIVATE, held);
    char *private = map(2 * PAGE, MAP_PRIVATE, closed), *shared = map(2 * PAGE, MAP_SHARED, closed);
    strcpy(changed, "own"), strcpy(private, "own"), close(closed);

    CHECK(sendfile(program = memfd_create("true", 0), open("/bin/true", O_RDONLY), NULL, 1 << 30) > 0);
    CHECK(fchmod(held, 01640) == 0 && futimens(held, (struct timespec[]){{1000}, {1000}}) == 0);

    be_restarted();

    struct stat status;
    CHECK(fstat(held, &status) == 0 && (status.st_mode & 07777) == 01640 && status.st_mtime == 1000);
    CHECK(in_child(run_program) == 0);
    CHECK(!strcmp(changed, "own") && madvise(changed, PAGE, MADV_DONTNEED) == 0 && !strcmp(changed, "file"));
    CHECK(pwrite(held, "late", 5, PAGE) == 5 && !strcmp(changed + PAGE, "late"));
    strcpy(shared + PAGE, "seen");
    CHECK(!strcmp(shared, "file") && !strcmp(private, "own") && !strcmp(private + PAGE, "seen"));
    return pass();
}
