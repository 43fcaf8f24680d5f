// The break, a stack that grows, protections, file mappings, and memory that forks do not copy.
#include "stage.h"

static __attribute__((noinline)) int descend(int depth) {
    volatile char frame[4000] = {1};
    return depth ? descend(depth - 1) + frame[0] : 0;
}

static int faults(volatile char *address) {
    pid_t child = fork();
    if (child == 0) _exit(*address = 0);
    return WIFSIGNALED(status_of(child));
}

int main(void) {
    char *hidden = map(PAGE, MAP_PRIVATE, -1), *unforked = map(PAGE, MAP_PRIVATE, -1);
    char *wiped = map(PAGE, MAP_PRIVATE, -1), *sparse = map(1L << 30, MAP_SHARED | MAP_NORESERVE, -1);
    strcpy(hidden, "hidden"), strcpy(unforked, "unforked"), strcpy(wiped, "wiped"), sparse[1 << 29] = 7;
    CHECK(mprotect(hidden, PAGE, PROT_NONE) == 0 && madvise(unforked, PAGE, MADV_DONTFORK) == 0);
    CHECK(madvise(wiped, PAGE, MADV_WIPEONFORK) == 0);

    int file = open("file", O_RDWR | O_CREAT, 0600);
    CHECK(pwrite(file, "one", 3, 0) == 3 && pwrite(file, "two", 3, PAGE) == 3);
    char *private = map(8 * PAGE, MAP_PRIVATE, file), *shared = map(PAGE, MAP_SHARED, file);
    memset(private + PAGE, 0, PAGE);
    char *heap_end = (char *)sbrk(12345) + 12345;

    be_restarted();

    CHECK((char *)syscall(SYS_brk, 0) == heap_end && sbrk(MIB) == heap_end && (heap_end[MIB - 1] = 1));
    CHECK(descend(1000) == 1000 && sparse[1 << 29] == 7 && !strcmp(unforked, "unforked"));
    CHECK(faults(hidden) && faults(unforked) && !faults(wiped) && !strcmp(wiped, "wiped"));
    CHECK(mprotect(hidden, PAGE, PROT_READ) == 0 && !strcmp(hidden, "hidden"));
    CHECK(!strcmp(private, "one") && private[PAGE] == 0);
    shared[0] = 'O';
    CHECK(reads(file, "One"));
    return pass();
}
