// flags: -fno-builtin
// Spends its time in a string routine that glibc chooses by the CPU.
#include <stdio.h>
#include <string.h>

static char text[16384];

int main(void) {
    memset(text, 'x', sizeof text - 1);
    size_t total = 0;
    for (long round = 0; round < 20000000; round++) total += strlen(text + round % 64);
    printf("%zu\n", total);
    return 0;
}
