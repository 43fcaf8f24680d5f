// Sets up one page of every kind of memory, and prints where they are. Then it keeps counting, in each
// writable one in turn, until its input closes. Page N is filled with the byte N + 1, but for its counter.
#include "../include/work.h"

#include <fcntl.h>
#include <sys/mman.h>

static int pages;

static char *show(const char *kind, char *page, int fill) {
    CHECK(page != MAP_FAILED);
    pages++;
    if (fill) memset(page + 8, pages, PAGE - 8);
    printf("%s %lu %d\n", kind, (unsigned long)page, strcmp(kind, "untouched") ? pages : 0);
    return page;
}

static char *anonymous(int sharing) {
    return mmap(NULL, PAGE, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
}

static char *from_deleted_file(void) {
    char path[256], contents[PAGE];
    int file = scratch_file(path);
    memset(contents, pages + 1, PAGE);
    CHECK(pwrite(file, contents, PAGE, PAGE) == PAGE && unlink(path) == 0);
    return mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, file, PAGE);
}

int main(void) {
    volatile uint64_t *counters[] = {
        (void *)show("counter", anonymous(MAP_PRIVATE), 1), (void *)show("counter", anonymous(MAP_SHARED), 1),
        (void *)show("counter", anonymous(MAP_PRIVATE), 1), (void *)show("counter", anonymous(MAP_PRIVATE), 1),
    };
    CHECK(madvise((void *)counters[2], PAGE, MADV_DONTFORK) == 0);
    CHECK(madvise((void *)counters[3], PAGE, MADV_WIPEONFORK) == 0);
    show("untouched", anonymous(MAP_PRIVATE), 0);
    show("deleted", from_deleted_file(), 0);
    CHECK(mprotect(show("hidden", anonymous(MAP_PRIVATE), 1), PAGE, PROT_NONE) == 0);
    CHECK(mprotect(show("execute-only", anonymous(MAP_PRIVATE), 1), PAGE, PROT_EXEC) == 0);
    CHECK(fcntl(0, F_SETFL, O_NONBLOCK) == 0 && printf("ready\n") && fflush(stdout) == 0);
    for (char byte; read(0, &byte, 1);) {
        for (int step = 0; step < 400000; step++) ++*counters[step % COUNT(counters)];
    }
    return 0;
}
