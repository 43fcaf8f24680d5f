// Spends its time in code without a symbol: with "generated", code that it writes and names in a perf map, and with
// "unmapped" the same without the map; else a function that loses its name when the program is stripped.
// flags: -rdynamic -Wl,--build-id=0x0123456789abcdef0123456789abcdef01234567
#include "../include/work.h"

#include <sys/mman.h>

__attribute__((noinline)) uint64_t exported_solver(uint64_t state) { return churn(state, 1400000) + 1; }

int main(int argc, char **argv) {
    if (argc < 2) return finish(exported_solver(argc));
    // imul rdi, rdi; dec rsi; jnz back; ret
    static const unsigned char loop[] = {0x48, 0x0f, 0xaf, 0xff, 0x48, 0xff, 0xce, 0x75, 0xf7, 0xc3};
    void *code = mmap(NULL, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(code != MAP_FAILED);
    memcpy(code, loop, sizeof loop);
    for (int round = 0; round < 20000; round++) ((void (*)(long, long))code)(3, 100000);
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    // Written last, as a JVM does.
    if (argv[1][0] == 'g') fprintf(fopen(path, "w"), "%lx %zx Solver::relax <hot>\n", (long)code, sizeof loop);
    puts(path);
    return 0;
}
