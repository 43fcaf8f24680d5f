// Calls library functions for the first time all through its run, so that they are bound inside windows.
// flags: -fno-builtin -Wl,-z,lazy -lm
#include "include/work.h"

#include <math.h>

int main(int argc, char **argv) {
    long stretch = scaled(argc, argv, 400);
    uint64_t state = 1;
#define THEN(function)                                                   \
    for (long i = 0; i < stretch; i++) state = churn(state, 100);        \
    state = mix(state, 1000 * (9 + function(0.5)));
    THEN(sin) THEN(cos) THEN(tan) THEN(asin) THEN(acos) THEN(atan) THEN(sinh) THEN(cosh)
    THEN(tanh) THEN(exp) THEN(exp2) THEN(expm1) THEN(log) THEN(log2) THEN(log10) THEN(log1p)
    THEN(sqrt) THEN(cbrt) THEN(erf) THEN(erfc) THEN(tgamma) THEN(lgamma) THEN(j0) THEN(j1)
    THEN(y0) THEN(y1) THEN(floor) THEN(ceil) THEN(round) THEN(trunc) THEN(asinh) THEN(atanh)
    return finish(state);
}
