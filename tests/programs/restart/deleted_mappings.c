// Private mappings of files that are gone still show those files.
#include "stage.h"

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

    be_restarted();

    CHECK(!strcmp(changed, "own") && madvise(changed, PAGE, MADV_DONTNEED) == 0 && !strcmp(changed, "file"));
    CHECK(pwrite(held, "late", 5, PAGE) == 5 && !strcmp(changed + PAGE, "late"));
    strcpy(shared + PAGE, "seen");
    CHECK(!strcmp(shared, "file") && !strcmp(private, "own") && !strcmp(private + PAGE, "seen"));
    return pass();
}
