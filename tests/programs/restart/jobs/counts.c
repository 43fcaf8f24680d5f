// Prints 0, 1, 2… until it is told to go, then "ok". Started twice, it fails. Exits with its argument.
#include "../stage.h"

int main(int argc, char **argv) {
    setlinebuf(stdout);
    announce();
    for (long line = 0; access("go", F_OK) != 0; usleep(5000)) printf("%ld\n", line++);
    return pass() + (argc > 1 ? atoi(argv[1]) : 0);
}
