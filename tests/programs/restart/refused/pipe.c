// A pipe whose other end is outside the job.
// refusal: is a pipe to a process outside the job
#include "../stage.h"

int main(void) {
    int ends[2];
    CHECK(pipe(ends) == 0);
    hand_to_stranger(ends[1]);
    be_restarted();
    return pass();
}
