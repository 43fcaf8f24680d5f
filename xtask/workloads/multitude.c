// multitude KIND COUNT: holds that many descriptors, threads, processes or mappings.
// It then makes the file "ready", and exits once there is a file "stop".
#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static int gate[2];

static void *wait_at_gate(void *unused) {
    char byte;
    assert(read(gate[0], &byte, 1) == 0);
    return unused;
}

// Six descriptors, of four kinds.
static void open_some(int number) {
    char name[32];
    int ends[2];
    snprintf(name, sizeof name, "file-%d", number);
    assert(open(name, O_RDWR | O_CREAT, 0600) >= 0 && eventfd(1, 0) >= 0);
    assert(pipe(ends) == 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
}

int main(int argc, char **argv) {
    assert(argc == 3 && pipe(gate) == 0);
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 64 << 10);
    for (int i = 0; i < atoi(argv[2]); i++) {
        pthread_t thread;
        if (!strcmp(argv[1], "descriptors") && i % 6 == 0) open_some(i);
        if (!strcmp(argv[1], "threads")) assert(pthread_create(&thread, &small, wait_at_gate, NULL) == 0);
        if (!strcmp(argv[1], "processes") && fork() == 0) close(gate[1]), wait_at_gate(NULL), _exit(0);
        if (!strcmp(argv[1], "mappings")) {
            char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            *page = 1;
            assert(i % 2 || mprotect(page, 4096, PROT_READ) == 0);
        }
    }
    close(creat("ready", 0600));
    while (access("stop", F_OK) != 0) usleep(5000);
    close(gate[1]);
    while (wait(NULL) > 0) {}
    return 0;
}
