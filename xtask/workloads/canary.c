// Short loops that show whether a made-up machine differs from its host.
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { SLOTS = 1 << 21 };
static volatile uint32_t table[SLOTS];

// Each store's address comes from a load, so later loads are fast only if they may overtake it.
static uint32_t stores(void) {
    uint32_t sum = 0;
    for (uint32_t i = 0; i < 60000000; i++) {
        table[1024 + (table[i & 1023] * 7 + i) % 1021] = i;
        sum += table[(i + 5) & 1023];
    }
    return sum;
}

// Follows one cycle through 8 MB, in an order that no prefetcher guesses.
static uint32_t cache(void) {
    uint32_t at = 0;
    for (uint32_t i = 0; i < SLOTS; i++) table[i] = (i * 1664525 + 1013904223) % SLOTS;
    for (uint32_t i = 0; i < 8000000; i++) at = table[at];
    return at;
}

int main(int argc, char **argv) {
    printf("%u\n", argc > 1 && strcmp(argv[1], "cache") == 0 ? cache() : stores());
}
