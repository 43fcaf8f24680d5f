// A device that has a state.
// refusal: is a device
// own-user: few such devices are open to every user
#include "../stage.h"

int main(void) {
    const char *devices[] = {"/dev/fuse", "/dev/net/tun", "/dev/kmsg", "/dev/autofs"};
    size_t tried = 0;
    while (tried < COUNT(devices) && open(devices[tried], O_RDONLY) < 0) tried++;
    if (tried == COUNT(devices)) return lacks("a device that this user may open");
    be_restarted();
    return pass();
}
