// Children share their parent's pages, or each other's, and have changed, dropped and added some of their own.
#include "stage.h"

#define BYTES (16 * MIB)
#define WORKERS 4

static void fill(uint64_t *words, size_t bytes, uint64_t seed) {
    for (size_t i = 0; i < bytes / 8; i++) words[i] = mix(seed, i) | 1;
}

static int has(const uint64_t *words, size_t from, size_t to, uint64_t seed) {
    for (size_t i = from / 8; i < to / 8; i++)
        if (words[i] != (seed ? mix(seed, i) | 1 : 0)) return 0;
    return 1;
}

static void work(uint64_t *table, int number, int done) {
    size_t own = (number + 1) * 2 * PAGE;
    for (size_t i = own / 8; i < (own + PAGE) / 8; i++) table[i] = mix(9, i) | 1;
    CHECK(madvise((char *)table + own + PAGE, PAGE, MADV_DONTNEED) == 0);
    char *grown = sbrk(MIB);
    strcpy(grown + MIB - 8, "grown");
    put(done, "x");
    await_go();
    CHECK(has(table, 0, own, 1) && has(table, own, own + PAGE, 9) && has(table, own + PAGE, own + 2 * PAGE, 0));
    CHECK(has(table, own + 2 * PAGE, BYTES, 1) && !strcmp(grown + MIB - 8, "grown"));
    CHECK(atol(detail_of(table, "Shared_Dirty:")) * 1024 > BYTES * 0.9);
    put(done, "x");
    while (access("measured", F_OK) != 0) usleep(2000);
    _exit(0);
}

static void hear_from_all(int ends[2]) {
    for (int i = 0; i < WORKERS; i++) CHECK(reads(ends[0], "x"));
}

int main(void) {
    int ends[2];
    pid_t workers[WORKERS];
    uint64_t *table = (void *)map_apart(BYTES);
    fill(table, BYTES, 1);
    CHECK(pipe(ends) == 0);
    for (int i = 0; i < WORKERS; i++)
        if ((workers[i] = fork()) == 0) work(table, i, ends[1]);
    // From here on, only the workers have the old table.
    fill(table, BYTES, 2);
    hear_from_all(ends);

    be_restarted();

    hear_from_all(ends);
    CHECK(mknod("measured", S_IFREG | 0600, 0) == 0 && has(table, 0, BYTES, 2));
    for (int i = 0; i < WORKERS; i++) CHECK(status_of(workers[i]) == 0);
    CHECK(unlink("measured") == 0);
    return pass();
}
