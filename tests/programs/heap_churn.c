// Grows and shrinks its heap, by brk, mmap and mremap.
#include "include/work.h"

int main(int argc, char **argv) {
    uint64_t state = 1;
    for (long round = scaled(argc, argv, 600); round; round--) {
        size_t size = 60000 + state % 200000;
        unsigned char *blocks[3];
        for (size_t i = 0; i < COUNT(blocks); i++) {
            CHECK((blocks[i] = calloc(size, 1)) && blocks[i][size / 2] == 0);
            blocks[i][size / 2] = round;
        }
        state = churn(state, 2000);
        for (size_t i = 0; i < COUNT(blocks); i++) {
            CHECK((blocks[i] = realloc(blocks[i], size * 3)) && blocks[i][size / 2] == round % 256);
        }
        for (size_t i = 0; i < COUNT(blocks); i++) free(blocks[i]);
    }
    return finish(state);
}
