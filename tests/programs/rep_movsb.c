// Spends its time inside one instruction.
#include "include/work.h"

static unsigned char buffers[2][MIB];

int main(int argc, char **argv) {
    uint64_t state = 1;
    for (long round = scaled(argc, argv, 50000); round; round--) {
        unsigned char *from = buffers[round & 1], *to = buffers[~round & 1];
        size_t place = state % MIB, bytes = MIB;
        from[place] = round;
        __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(bytes) : : "memory");
        CHECK(buffers[~round & 1][place] == round % 256);
        state = mix(state, round);
    }
    return finish(state);
}
