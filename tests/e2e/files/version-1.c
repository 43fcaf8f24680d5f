// The program in version-1.probe. It uses no library, so that the probe is tiny and runs on any x86-64 CPU.
//
//   cc -O1 -static -nostdlib -o /tmp/version-1 version-1.c
//   env -i probe record --max-size 5k -o version-1.probe -- /tmp/version-1

static unsigned char table[8192];

static long call(long number, long first) {
    __asm__ volatile("syscall" : "+a"(number) : "D"(first) : "rcx", "r11", "memory");
    return number;
}

void _start(void) {
    enum { GETPID = 39, EXIT = 60 };
    unsigned long state = 1;
    for (int round = 0; round < 3000; round++) {
        for (int step = 0; step < 400000; step++) {
            state = state * 6364136223846793005 + 1;
            table[state >> 51] = (state >> 51) % 7;
        }
        call(GETPID, 0);
    }
    call(EXIT, table[0]);
}
