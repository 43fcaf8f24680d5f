// Reads a large table, and makes a system call after each half millisecond or so, by which a log shows its speed.
// Usage: roamer ROUNDS (chase | stream) MEBIBYTES
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static uint64_t next(uint64_t state, uint64_t word) { return state * 0x9e3779b97f4a7c15 + word; }

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    size_t words = (size_t)atol(argv[3]) << 17, place = 0;
    uint64_t *table = malloc(words * sizeof *table), state = 1;
    if (!table) return 1;
    for (size_t word = 0; word < words; word++) table[word] = state = next(state, 1);
    for (long round = atol(argv[1]); round > 0; round--) {
        if (argv[2][0] == 'c') {
            for (int step = 0; step < 5000; step++) state = next(state, table[(state >> 20) % words]);
        } else {
            for (int step = 0; step < 800000; step++) {
                state += table[place];
                if (++place == words) place = 0;
            }
        }
        getppid();
    }
    printf("%llx\n", (unsigned long long)state);
}
