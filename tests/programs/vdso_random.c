// Draws random bytes from the vDSO, as Go and newer C libraries do, or else by the system call.
// flags: -ldl
#include "include/work.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/random.h>

int main(int argc, char **argv) {
    long (*draw)(void *, size_t, unsigned, void *, size_t) =
        dlsym(dlopen("linux-vdso.so.1", RTLD_LAZY), "__vdso_getrandom");
    struct { unsigned bytes, protection, flags, reserved[13]; } wanted;
    void *key = NULL;
    if (draw && draw(NULL, 0, 0, &wanted, -1) == 0) {
        key = mmap(NULL, PAGE, wanted.protection, wanted.flags, -1, 0);
        CHECK(key != MAP_FAILED);
    }
    uint64_t state = 1, drawn, earlier = 0;
    for (long round = scaled(argc, argv, 14000); round; round--) {
        CHECK((key ? draw(&drawn, 8, 0, key, wanted.bytes) : getrandom(&drawn, 8, 0)) == 8);
        CHECK(drawn != earlier);
        earlier = drawn;
        state = churn(state, 100);
    }
    return finish(state);
}
