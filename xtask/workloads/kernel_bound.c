// Computes, and gives the kernel or the disk one kind of work between its steps.
// Usage: kernel_bound ROUNDS allocate|read|sync|bulk
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static uint64_t state = 1;

static void fill(uint64_t *words, size_t count) {
    for (size_t index = 0; index < count; index++)
        words[index] = state = state * 6364136223846793005u + 1442695040888963407u;
}

// As NumPy does with a large temporary array.
static int allocate(void) {
    size_t bytes = 32 << 20;
    uint64_t *array = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (array == MAP_FAILED) return -1;
    madvise(array, bytes, MADV_HUGEPAGE);
    fill(array, bytes / sizeof *array);
    state += array[state % (bytes / sizeof *array)] % 2;
    return munmap(array, bytes);
}

static int read_records(int file) {
    uint64_t record[512];
    for (int count = 0; count < 5000; count++) {
        if (read(file, record, 64) != 64) return -1;
        fill(record, 512);
        state += record[state % 512] % 2;
    }
    return 0;
}

// A block is 256 KiB, and takes `steps` to compute.
static int write_results(int file, int blocks, int steps) {
    static uint64_t results[1 << 15];
    for (int block = 0; block < blocks; block++) {
        for (int step = 0; step < steps; step++) fill(results, 1 << 15);
        if (write(file, results, sizeof results) != sizeof results) return -1;
    }
    return fsync(file);
}

static int one_round(char kind, int file) {
    switch (kind) {
    case 'a': return allocate();
    case 'r': return read_records(file);
    case 's': return write_results(file, 1, 400);
    default: return write_results(file, 32, 200);
    }
}

int main(int count, char **words) {
    if (count != 3) return 2;
    char kind = words[2][0];
    int file = kind == 'r' ? open("/dev/zero", O_RDONLY) : open(".", O_TMPFILE | O_WRONLY, 0600);
    for (long round = atol(words[1]); round > 0; round--) {
        if (one_round(kind, file)) {
            perror(words[2]);
            return 1;
        }
    }
    printf("%lu\n", state);
}
