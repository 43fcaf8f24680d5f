// Appends a line to the file argv[1] every third of a millisecond or so.
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>

int main(int argc, char **argv) {
    int log = open(argv[argc - 1], O_WRONLY | O_CREAT | O_APPEND, 0600);
    uint64_t state = 1;
    for (int line = 0; line < 6000; line++) {
        for (int step = 0; step < 200000; step++) state = (state ^ state >> 29) * 0x9e3779b97f4a7c15u + 1;
        if (dprintf(log, "%016lx\n", state) < 0) return 1;
    }
    return 0;
}
