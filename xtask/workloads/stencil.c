// Heat spreading over a plate, with a barrier after every sweep. Usage: stencil SWEEPS
#include <stdio.h>
#include <stdlib.h>

enum { SIDE = 1024, SWEEPS_PER_REPORT = 50 };
static double plates[2][SIDE][SIDE];

int main(int argc, char **argv) {
    int sweeps = argc > 1 ? atoi(argv[1]) : 0;
    for (int y = 0; y < SIDE; y++)
        for (int x = 0; x < SIDE; x++) plates[0][y][x] = plates[1][y][x] = 1 + (x * 31 + y * y) % 97;

#pragma omp parallel
    for (int sweep = 0; sweep < sweeps; sweep++) {
        double(*from)[SIDE] = plates[sweep % 2], (*to)[SIDE] = plates[1 - sweep % 2];
#pragma omp for schedule(static)
        for (int y = 1; y < SIDE - 1; y++)
            for (int x = 1; x < SIDE - 1; x++)
                to[y][x] = 0.2 * (from[y][x] + from[y - 1][x] + from[y + 1][x] + from[y][x - 1] + from[y][x + 1]);
#pragma omp master
        if (sweep % SWEEPS_PER_REPORT == 0) {
            printf("%d %.9f\n", sweep, to[SIDE / 2][SIDE / 2]);
            fflush(stdout);
        }
    }
}
