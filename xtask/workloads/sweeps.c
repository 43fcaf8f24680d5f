// Takes three large arrays through six different loops, on every core, as a simulation does.
// Usage: sweeps GIGABYTES_SWEPT_PER_LOOP MEBIBYTES
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define LOOP(body)                                \
    for (long pass = 0; pass < passes; pass++) {  \
        _Pragma("omp parallel for")               \
        for (long i = 1; i < n - 1; i++) body;    \
    }

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    long n = (atol(argv[2]) << 17) / 3, passes = 1 + atol(argv[1]) * 1024 / atol(argv[2]);
    double *a = calloc(n, sizeof *a), *b = calloc(n, sizeof *b), *c = calloc(n, sizeof *c);
    if (!a || !b || !c) return 1;
    LOOP((a[i] = i % 97 + pass, b[i] = i % 13, c[i] = 1 + i % 7));
    LOOP(a[i] = b[i] + 0.5 * c[i] + 0.25 * a[i]);
    LOOP(b[i] = (a[i - 1] + a[i] + a[i + 1] + b[i]) / 4);
    LOOP(c[i] = sqrt(c[i] + a[i] * b[i]));
    LOOP(a[i] = (a[i] + 3) / (c[i] + 1) + 1 / (b[i] + 2));
    LOOP(b[i] = ((a[i] * 0.1 + 0.2) * a[i] + 0.3) * c[i] / (1 + b[i] * b[i]));
    printf("%.6g\n", a[n / 2] + b[n / 3] + c[n / 5]);
}
