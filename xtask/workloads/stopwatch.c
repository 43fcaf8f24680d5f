// Holds some memory and computes for three seconds, watching the clock.
// Prints the longest time for which it did not run. Usage: stopwatch MEBIBYTES
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    size_t bytes = argc > 1 ? (size_t)atol(argv[1]) << 20 : 0;
    unsigned char *volatile memory = malloc(bytes + 1);
    if (!memory) return 1;
    memset(memory, 1, bytes);

    volatile unsigned state = 1;
    double longest = 0;
    for (double last = now(), end = last + 3; last < end;) {
        for (int i = 0; i < 20000; i++) state = state * 69069 + 1;
        double time = now();
        if (time - last > longest) longest = time - last;
        last = time;
    }
    printf("%f\n", longest);
}
