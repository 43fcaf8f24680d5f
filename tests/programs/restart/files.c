// Offsets, flags, shared descriptions, locks, and deleted files: large, sparse and mapped.
#include "stage.h"

#include <sys/file.h>

#define HUGE_OFFSET (5L << 30)

int main(void) {
    int data = open("data", O_RDWR | O_CREAT, 0600), twin = dup2(data, 700);
    put(data, "0123456789");
    int apart = open("data", O_RDONLY | O_CLOEXEC), log = open("log", O_WRONLY | O_CREAT | O_APPEND, 0600);
    int folder = open(".", O_DIRECTORY), zero = open("/dev/zero", O_RDONLY | O_NONBLOCK);
    struct flock range = {F_WRLCK, SEEK_SET, 2, 3};
    CHECK(lseek(data, 2, SEEK_SET) == 2 && reads(apart, "01234"));
    CHECK(fcntl(data, F_SETLK, &range) == 0 && flock(log, LOCK_EX) == 0);

    int sparse = open("sparse", O_RDWR | O_CREAT, 0600), mapped = open("mapped", O_RDWR | O_CREAT, 0600);
    CHECK(pwrite(sparse, "far", 3, HUGE_OFFSET) == 3 && ftruncate(mapped, 2 * PAGE) == 0);
    put(sparse, "near");
    char *view = map(PAGE, MAP_SHARED, sparse), *only_view = map(2 * PAGE, MAP_SHARED, mapped);
    strcpy(only_view + PAGE, "unnamed");
    CHECK(unlink("sparse") == 0 && unlink("mapped") == 0 && close(mapped) == 0);
    int sealed = memfd_create("sealed", MFD_ALLOW_SEALING);
    put(sealed, "fixed");
    CHECK(fcntl(sealed, F_ADD_SEALS, F_SEAL_GROW) == 0 && close(0) == 0);

    be_restarted();

    struct stat status;
    CHECK(fcntl(0, F_GETFD) == -1 && fcntl(sealed + 2, F_GETFD) == -1);
    CHECK(reads(data, "23") && reads(twin, "45") && reads(apart, "56"));
    CHECK(fcntl(apart, F_GETFD) == FD_CLOEXEC && fcntl(data, F_GETFD) == 0);
    CHECK(fcntl(log, F_GETFL) & O_APPEND && fcntl(zero, F_GETFL) & O_NONBLOCK);
    CHECK(faccessat(folder, "data", F_OK, 0) == 0);
    range = (struct flock){F_WRLCK, SEEK_SET, 0, 0};
    CHECK(fcntl(apart, F_OFD_GETLK, &range) == 0 && range.l_start == 2 && range.l_len == 3);
    CHECK(flock(open("log", O_RDONLY), LOCK_SH | LOCK_NB) == -1);
    CHECK(fstat(sparse, &status) == 0 && status.st_nlink == 0);
    CHECK(status.st_size == HUGE_OFFSET + 3 && status.st_blocks < 10000);
    put(sparse, "by");
    CHECK(!strcmp(view, "nearby") && !strcmp(only_view + PAGE, "unnamed"));
    CHECK(lseek(sparse, HUGE_OFFSET, SEEK_SET) > 0 && reads(sparse, "far"));
    CHECK(write(sealed, "x", 1) == -1 && lseek(sealed, 0, SEEK_SET) == 0 && reads(sealed, "fixed"));
    return pass();
}
