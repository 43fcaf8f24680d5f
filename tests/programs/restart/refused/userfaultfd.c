// A descriptor that handles page faults.
// refusal: is memory that userfaultfd manages
#include "../stage.h"

#define USER_MODE_ONLY 1

int main(void) {
    if (syscall(SYS_userfaultfd, USER_MODE_ONLY) < 0) return lacks("userfaultfd");
    be_restarted();
    return pass();
}
