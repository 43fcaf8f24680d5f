// A program whose phases are known: each argument, such as `sort:40`, runs one kernel for so many rounds.
// After each it prints its user CPU time so far. Every round of a kernel does the same work.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

enum { ITEMS = 1 << 15, SIDE = 128 };
static unsigned items[ITEMS], slots[4 * ITEMS];
static double left[SIDE][SIDE], right[SIDE][SIDE], product[SIDE][SIDE];
static volatile unsigned sink;

#define KERNEL __attribute__((noipa)) static void

KERNEL fill(void) {
    unsigned state = 1;
    for (int i = 0; i < ITEMS; i++) items[i] = state = state * 1664525 + 1013904223;
}

KERNEL sort(void) {
    fill();
    for (int gap = ITEMS / 3; gap > 0; gap = gap == 2 ? 1 : gap / 3)
        for (int i = gap; i < ITEMS / 4; i++) {
            unsigned item = items[i];
            int j = i;
            for (; j >= gap && items[j - gap] > item; j -= gap) items[j] = items[j - gap];
            items[j] = item;
        }
}

KERNEL hash(void) {
    for (unsigned salt = 1; salt < 12; salt += 2) {
        for (int i = 0; i < 4 * ITEMS; i++) ((volatile unsigned *)slots)[i] = 0;
        for (int i = 0; i < ITEMS; i++) {
            unsigned slot = (items[i] * salt) >> 15;
            while (slots[slot]) slot = (slot + 1) % (4 * ITEMS);
            slots[slot] = items[i] | 1;
        }
    }
}

KERNEL multiply(void) {
    for (int i = 0; i < SIDE / 2; i++)
        for (int j = 0; j < SIDE; j++) {
            double sum = 0;
            for (int k = 0; k < SIDE; k++) sum += left[i][k] * right[k][j];
            product[i][j] = sum;
        }
    left[1][1] = right[1][1] = sink = product[sink % SIDE][0];
}

KERNEL collatz(void) {
    for (unsigned start = 1; start < 6000; start++)
        for (unsigned long n = start; n != 1; sink++) n = n % 2 ? 3 * n + 1 : n / 2;
}

// These two run the same code, in different proportions.
KERNEL sorting(void) { sort(), sort(), sort(), hash(); }
KERNEL hashing(void) { sort(), hash(), hash(), hash(); }

#define NAMED(kernel) {#kernel, kernel}
static const struct {
    const char *name;
    void (*run)(void);
} KERNELS[] = {NAMED(sort), NAMED(hash), NAMED(multiply), NAMED(collatz), NAMED(sorting), NAMED(hashing)};

int main(int argc, char **argv) {
    fill();
    for (int i = 1; i < argc; i++) {
        char *name = strsep(&argv[i], ":");
        for (size_t k = 0; k < sizeof KERNELS / sizeof *KERNELS; k++)
            if (strcmp(name, KERNELS[k].name) == 0)
                for (long round = atol(argv[i]); round > 0; round--) KERNELS[k].run();
        struct rusage usage;
        getrusage(RUSAGE_SELF, &usage);
        printf("%f\n", usage.ru_utime.tv_sec + usage.ru_utime.tv_usec / 1e6);
    }
}
