// Computes for a while, and then crashes.
#include "../include/work.h"

int main(void) {
    finish(churn(1, 1200000));
    abort();
}
