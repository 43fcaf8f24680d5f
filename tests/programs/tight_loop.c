// One loop of a few short instructions, with no calls and no memory.
#include "include/work.h"

int main(int argc, char **argv) {
    uint64_t state = 1;
    for (long left = scaled(argc, argv, 800000000); left; left--) state = mix(state, left);
    return finish(state);
}
