// Spends most of its time in functions that glibc chooses by the CPU.
// Usage: chosen ROUNDS (strings | copies | maths)
#define _GNU_SOURCE
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BYTES = 1 << 17 };
static char text[BYTES], copy[BYTES];

static double strings(long round) {
    double sum = 0;
    for (long at = round % 64; at < BYTES - 4096; at += 1500) {
        sum += strlen(text + at) + (strcmp(text + at, copy + at) == 0);
        sum += (char *)memchr(text + at, 0, 4096) - text + (strrchr(text + at, 'q') != NULL);
    }
    return sum;
}

static double copies(long round) {
    for (long bytes = 24 + round % 8; bytes < BYTES / 2; bytes += bytes / 4) {
        memset(text, round, bytes);
        memcpy(copy + round % 32, text, bytes);
    }
    return copy[40];
}

static double maths(long round) {
    double sum = 0;
    for (double x = 0.01 + round % 10 * 1e-3; x < 4; x += 0.02) sum += exp(-x) * sin(x) + log(x) * pow(x, 0.3);
    return sum;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    for (long at = 0; at < BYTES; at++) copy[at] = text[at] = at % 2999 ? 'a' + at % 26 : 0;
    double (*work)(long) = argv[2][0] == 's' ? strings : argv[2][0] == 'c' ? copies : maths, sum = 0;
    for (long round = atol(argv[1]); round > 0; round--) sum += work(round);
    printf("%.6g\n", sum);
}
