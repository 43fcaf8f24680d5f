// Keeps reading its environment ("read"), or only its argument, which lies in the same page ("beside").
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    const volatile char *text = argv[argc - 1][0] == 'r' ? getenv("SECRET") : argv[argc - 1];
    uint64_t state = 1;
    for (long step = 0; step < 1200000000; step++) state = (state ^ state >> 29) * 0x9e3779b97f4a7c15u + text[step & 3];
    printf("%016lx\n", state);
    return 0;
}
