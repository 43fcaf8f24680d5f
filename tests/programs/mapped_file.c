// Reads a file through a private mapping, and keeps its state in a shared mapping of the same file.
#include "include/work.h"

#include <sys/mman.h>

#define WORDS (MIB / 2)

int main(int argc, char **argv) {
    char path[256];
    int file = scratch_file(path);
    FILE *stream = fdopen(file, "w");
    for (uint64_t i = 0; i < WORDS; i++) CHECK(fwrite(&(uint64_t){mix(1, i)}, 8, 1, stream) == 1);
    CHECK(fflush(stream) == 0 && ftruncate(file, WORDS * 8 + PAGE) == 0);
    const uint64_t *table = mmap(NULL, WORDS * 8, PROT_READ, MAP_PRIVATE, file, 0);
    uint64_t *state = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, WORDS * 8), saved;
    CHECK(table != MAP_FAILED && state != MAP_FAILED);
    // It moves through the table slowly, so that it keeps reaching pages that it has never touched.
    for (long round = 0, rounds = scaled(argc, argv, 13000); round < rounds; round++) {
        size_t place = round * WORDS / rounds;
        CHECK(table[place] == mix(1, place));
        *state = churn(*state ^ table[place], 100);
    }
    CHECK(pread(file, &saved, 8, WORDS * 8) == 8 && saved == *state);
    unlink(path);
    return finish(saved);
}
