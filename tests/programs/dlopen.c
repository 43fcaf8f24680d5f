// Loads a library, computes with it, and unloads it, again and again.
// flags: -ldl
#include "include/work.h"

#include <dlfcn.h>

int main(int argc, char **argv) {
    uint64_t state = 1;
    for (long round = scaled(argc, argv, 20); round; round--) {
        void *library = dlopen("libm.so.6", RTLD_NOW);
        CHECK(library);
        double (*cube_root)(double) = dlsym(library, "cbrt");
        CHECK(cube_root);
        for (long i = 0; i < 2000000; i++) state = mix(state, cube_root(state >> 20));
        CHECK(dlclose(library) == 0);
    }
    return finish(state);
}
