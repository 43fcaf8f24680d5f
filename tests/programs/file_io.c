// Writes blocks to a file and reads them back, with plain and vectored calls.
#include "include/work.h"

#include <sys/stat.h>
#include <sys/uio.h>

int main(int argc, char **argv) {
    char path[256];
    int file = scratch_file(path);
    uint64_t state = 1, out[512], in[512];
    for (long round = scaled(argc, argv, 1300); round; round--) {
        state = churn(state, 1000);
        for (size_t i = 0; i < COUNT(out); i++) out[i] = mix(state, i);
        off_t place = round % 64 * sizeof out;
        CHECK(lseek(file, place, SEEK_SET) == place && write(file, out, sizeof out) == sizeof out);
        struct iovec parts[] = {{in, 800}, {in + 100, sizeof in - 800}};
        CHECK(preadv(file, parts, 2, place) == sizeof in && !memcmp(in, out, sizeof in));
        struct stat status;
        CHECK(fstat(file, &status) == 0 && status.st_size > place);
        state ^= in[round % COUNT(in)];
    }
    unlink(path);
    return finish(state);
}
