// Keeps writing out an array of floats, whose values steer nothing.
#include "../include/work.h"

#include <fcntl.h>

int main(void) {
    static double values[16384];
    uint64_t state = 1;
    for (size_t i = 0; i < COUNT(values); i++) values[i] = (state = mix(state, i)) % 100000 / 7.0;
    int null = open("/dev/null", O_WRONLY);
    for (int round = 0; round < 1400; round++) {
        CHECK(write(null, values, sizeof values) == sizeof values);
        state = churn(state, 1000);
    }
    return finish(state);
}
