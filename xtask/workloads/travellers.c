// Ten programs of different character in one file, which uses no library, so that their probes hold only this code.
// Usage: travellers NAME. Each runs for a few seconds, and prints a checksum.
#include <stddef.h>
#include <stdint.h>

#define KIB 1024UL
#define MIB (KIB * KIB)
#define NOINLINE __attribute__((noinline))

static long call(long number, long a, long b, long c, long d) {
    register long fourth __asm__("r10") = d, file __asm__("r8") = -1, offset __asm__("r9") = 0;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(fourth), "r"(file), "r"(offset) : "rcx", "r11", "memory");
    return number;
}

// Zeros that have been written, so that each page is the program's own.
static void *allocate(size_t bytes) {
    enum { MMAP = 9, READ_WRITE = 3, PRIVATE_ANONYMOUS = 0x22 };
    volatile char *memory = (char *)call(MMAP, 0, bytes, READ_WRITE, PRIVATE_ANONYMOUS);
    for (size_t at = 0; at < bytes; at += 4 * KIB) memory[at] = 0;
    return (void *)memory;
}

static uint64_t next(uint64_t state) { return state * 6364136223846793005 + 1442695040888963407; }

// A register machine, whose branches depend on its data.
static NOINLINE uint64_t interpret(long steps) {
    enum { LENGTH = 700 };
    uint8_t code[LENGTH][4];
    uint64_t state = 1, registers[8] = {1, 2, 3, 4, 5, 6, 7, 8};
    for (int at = 0; at < 4 * LENGTH; at++) code[at / 4][at % 4] = (state = next(state)) >> 61;
    for (int at = 0; steps--; at = at + 1 < LENGTH ? at + 1 : 0) {
        uint64_t *to = &registers[code[at][1]], a = registers[code[at][2]], b = registers[code[at][3]];
        switch (code[at][0]) {
        case 0: *to += a + b; break;
        case 1: *to ^= a >> 7; break;
        case 2: *to = next(*to); break;
        case 3: *to -= b; break;
        case 4: *to += a < b; break;
        case 5: *to = *to << 9 | *to >> 55; break;
        case 6: at += at % 8 == 0 && a & 64; break;
        default: *to += at;
        }
    }
    return registers[0];
}

// Each load's address waits for the load before. The table holds zeros, which keeps its probe small.
static NOINLINE uint64_t chase(size_t bytes, long steps) {
    const uint64_t *table = allocate(bytes);
    uint64_t state = 1, mask = bytes / 8 - 1;
    while (steps--) state = next(state) + table[state >> 32 & mask];
    return state;
}

static NOINLINE uint64_t stream(long rounds) {
    enum { COUNT = 8 * MIB };
    double *a = allocate(8 * COUNT), *b = allocate(8 * COUNT), *c = allocate(8 * COUNT);
    while (rounds--) {
        for (size_t i = 0; i < COUNT; i++) a[i] = b[i] + 0.5 * c[i] + 1;
        double *written = a;
        a = b, b = c, c = written;
        if (rounds % 8 == 0) for (size_t i = 0; i < COUNT; i++) b[i] = c[i] = 1;
    }
    return c[5];
}

static NOINLINE uint64_t multiply(long rounds) {
    enum { N = 96 };
    static double a[N][N], b[N][N], product[N][N];
    for (int i = 0; i < N * N; i++) a[i / N][i % N] = i % 7 - 3, b[i / N][i % N] = i % 5 - 2;
    while (rounds--)
        for (int i = 0; i < N; i++)
            for (int k = 0; k < N; k++)
                for (int j = 0; j < N; j++) product[i][j] += a[i][k] * b[k][j];
    return (int64_t)product[3][4];
}

static void quicksort(uint16_t *values, long count) {
    while (count > 1) {
        long low = 0, high = count - 1;
        for (uint16_t pivot = values[count / 2], swapped; low <= high; low++, high--) {
            while (values[low] < pivot) low++;
            while (values[high] > pivot) high--;
            if (low > high) break;
            swapped = values[low], values[low] = values[high], values[high] = swapped;
        }
        quicksort(values, high + 1);
        values += low, count -= low;
    }
}

static NOINLINE uint64_t sort(long rounds) {
    static uint16_t values[4000];
    uint64_t state = 1;
    while (rounds--) {
        for (int i = 0; i < 4000; i++) values[i] = (state = next(state)) >> 48;
        quicksort(values, 4000);
        state += values[100];
    }
    return state;
}

// Four independent lanes of multiplications and rotations, as in the quick hashes of files.
static NOINLINE uint64_t hash(long rounds) {
    enum { WORDS = 8 * KIB };
    const uint64_t *words = allocate(8 * WORDS);
    uint64_t lanes[4] = {1, 2, 3, 4};
    while (rounds--)
        for (int i = 0; i < WORDS; i += 4)
            for (int lane = 0; lane < 4; lane++) {
                uint64_t sum = lanes[lane] + (words[i + lane] + i) * 0xc2b2ae3d27d4eb4f;
                lanes[lane] = (sum << 31 | sum >> 33) * 0x9e3779b185ebca87;
            }
    return lanes[0] ^ lanes[1] ^ lanes[2] ^ lanes[3];
}

static int is(const char *a, const char *b) {
    while (*a && *a == *b) a++, b++;
    return *a == *b;
}

static uint64_t run(const char *name) {
    if (is(name, "interpreter")) return interpret(600000000);
    if (is(name, "chase-16KiB")) return chase(16 * KIB, 900000000);
    if (is(name, "chase-256KiB")) return chase(256 * KIB, 350000000);
    if (is(name, "chase-4MiB")) return chase(4 * MIB, 50000000);
    if (is(name, "chase-256MiB")) return chase(256 * MIB, 12000000);
    if (is(name, "stream")) return stream(200);
    if (is(name, "dense")) return multiply(12000);
    if (is(name, "sort")) return sort(13000);
    if (is(name, "hash")) return hash(400000);
    if (is(name, "phases")) return interpret(200000000) + multiply(5000) + sort(4000) + chase(4 * MIB, 12000000);
    return 0;
}

__attribute__((used)) static void begin(char **stack) {
    enum { WRITE = 1, EXIT = 60 };
    uint64_t checksum = stack[2] ? run(stack[2]) : 0;
    char line[17] = {[16] = '\n'};
    for (int digit = 0; digit < 16; digit++) line[digit] = "0123456789abcdef"[checksum >> 4 * digit & 15];
    call(WRITE, 1, (long)line, sizeof line, 0);
    call(EXIT, checksum == 0 ? 2 : 0, 0, 0, 0);
}

__asm__(".globl _start\n_start: mov %rsp, %rdi\ncall begin");
