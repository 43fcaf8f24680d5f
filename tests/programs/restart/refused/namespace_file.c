// A descriptor of a kind that the table of kernel state does not know.
// refusal: is a kernel object
#include "../stage.h"

int main(void) {
    CHECK(open("/proc/self/ns/uts", O_RDONLY) >= 0);
    be_restarted();
    return pass();
}
